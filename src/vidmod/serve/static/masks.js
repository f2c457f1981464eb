// The area that a region hides, with its margin and without its keep-clear box. This mirrors `vidmod.redact`.

const ARC_SEGMENT_COUNT = 8; // per half circle

/**
 * Return the area that an entry of `getBoxesAt` fully hides in a frame of `width` and `height`, as a union of layers.
 * Each layer is a `box`, optionally clipped to `polygons` with a `fillRule`, so that one CSS clip path draws it.
 */
export function getMaskLayers({ segment, box, polygons }, { width, height }) {
  if (polygons?.length === 0) return [];
  const margin = [width, height].map((side) => ((segment.margin ?? 0) * Math.min(width, height)) / side);
  const outerBox = box.map((edge, i) => (i < 2 ? Math.max(edge - margin[i], 0) : Math.min(edge + margin[i - 2], 1)));
  const keepsClear = segment.keep_clear && !["card", "cut"].includes(segment.style);
  const boxes = keepsClear ? subtractBox(outerBox, segment.keep_clear) : [outerBox];
  const shapes = [{ polygons, fillRule: "evenodd" }];
  if (polygons && segment.margin) {
    const strokes = polygons.flatMap((points) => points.map((point, index) => strokeEdge(points.at(index - 1), point, margin)));
    shapes.push({ polygons: strokes, fillRule: "nonzero" });
  }
  return boxes.flatMap((part) => shapes.map((shape) => ({ box: part, ...shape })));
}

/** Return up to four boxes that cover the part of `box` outside `hole`. */
function subtractBox([left, top, right, bottom], hole) {
  const [middleTop, middleBottom] = [Math.max(top, hole[1]), Math.min(bottom, hole[3])];
  return [
    [left, top, right, Math.min(bottom, hole[1])],
    [left, Math.max(top, hole[3]), right, bottom],
    [left, middleTop, Math.min(right, hole[0]), middleBottom],
    [Math.max(left, hole[2]), middleTop, right, middleBottom],
  ].filter((box) => box[0] < box[2] && box[1] < box[3]);
}

/** Return the clockwise polygon around all points within `margin` (in x and y) of the edge from `start` to `end`. */
function strokeEdge(start, end, margin) {
  const direction = Math.atan2((end[1] - start[1]) / margin[1], (end[0] - start[0]) / margin[0]);
  return [end, start].flatMap(([x, y], half) =>
    Array.from({ length: ARC_SEGMENT_COUNT + 1 }, (_, index) => {
      const angle = direction + Math.PI * (half - 0.5 + index / ARC_SEGMENT_COUNT);
      return [x + margin[0] * Math.cos(angle), y + margin[1] * Math.sin(angle)];
    }));
}
