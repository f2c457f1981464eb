// Edits to a draft's boxes. A box is [left, top, right, bottom], in fractions of the frame.

import { clamp } from "./dom.js";
import { containsTime, getBoxAt, getRadiiAt, hidesFullFrame, isAudioOnly, isRedacted, isSilhouette } from "./regions.js";
import { addSegment, removeSegment, updateSegment } from "./segment-edits.js";

const MIN_BOX_SIZE = 0.01;
const KEYFRAME_TOLERANCE_SECONDS = 0.002;
const DENSE_KEYFRAME_SECONDS = 0.5; // among keyframes this close, changing only one has almost no effect

const createStaticRegion = (time, box) => ({ shape: "box", keyframes: [{ time, box }] });

const hasTimeRange = (region) => region.start != null || region.end != null;

const roundCoordinate = (value) => clamp(Math.round(value * 1e4) / 1e4, 0, 1);

/** Add `box` at `time` to a manual segment. It never joins a detection, so either can be removed alone. */
export function addBox(draft, time, box) {
  const region = createStaticRegion(time, box);
  const segment = draft.segment && containsTime(draft.segment, time) ? draft.segment : undefined;
  const acceptsBoxes = segment?.status === "manual" && isRedacted(segment) && !hidesFullFrame(segment) && !isAudioOnly(segment, draft.report);
  // The full frame is hidden between time-limited regions, and a permanent box would uncover it.
  if (acceptsBoxes && !segment.regions.some(hasTimeRange)) {
    updateSegment(draft, { regions: [...segment.regions, region] }, { regionIndex: segment.regions.length });
  } else {
    addSegment(draft, time, { template: segment, regions: [region] });
  }
}

/**
 * Return a function that sets the selected region's keyframe at `time` to a box.
 * A tracked region's other keyframes expand by the same amount, and lose their corner cuts.
 * A silhouette or a short-lived region stays unchanged, and its box is copied into a new segment.
 * Edits with one `undoGroup` undo together.
 */
export function beginBoxEdit(draft, time, undoGroup) {
  const { segment, region } = draft;
  const originalBox = getBoxAt(region, time);
  const radii = region.keyframes.some((keyframe) => keyframe.radii) ? getRadiiAt(region, time) : undefined; // they cover a face at the frame's edge
  const others = getOtherKeyframes(region, time);
  const isShortLived = (region.end ?? Infinity) - (region.start ?? -Infinity) <= 2 * DENSE_KEYFRAME_SECONDS;
  let isCopied = false;
  return (box, { isResize }) => {
    if ((isShortLived || isSilhouette(region)) && !isCopied) {
      isCopied = true;
      return addSegment(draft, time, { template: segment, regions: [createStaticRegion(time, box)], undoGroup });
    }
    const isDense = others.some((keyframe) => Math.abs(keyframe.time - time) < DENSE_KEYFRAME_SECONDS);
    const isTracked = segment.status !== "manual" || (isResize && isDense);
    const rest = others.map((other) => (isTracked ? { time: other.time, radii: other.radii, box: expandBox(other.box, originalBox, box) } : other));
    setKeyframes(draft, [...(isCopied ? [] : rest), { time, box, radii }].sort((a, b) => a.time - b.time), undoGroup);
  };
}

function setKeyframes(draft, keyframes, undoGroup) {
  updateSegment(draft, { regions: draft.segment.regions.with(draft.regionIndex, { ...draft.region, keyframes }) }, { undoGroup });
}

/** Move each edge of `box` outward as far as it moved from `before` to `after`, and at least to `after`. */
const expandBox = (box, before, after) =>
  box.map((edge, i) => {
    const getOutermost = i < 2 ? Math.min : Math.max;
    const movedOutward = roundCoordinate(getOutermost(before[i], after[i])) !== roundCoordinate(before[i]);
    return movedOutward ? roundCoordinate(getOutermost(edge + after[i] - before[i], after[i])) : edge;
  });

const getOtherKeyframes = (region, time) =>
  region.keyframes.filter((keyframe) => Math.abs(keyframe.time - time) > KEYFRAME_TOLERANCE_SECONDS);

/** Without one of its keyframes, a silhouette would keep an outline that the people have left. */
export function canRemoveKeyframe(region, time) {
  const otherCount = getOtherKeyframes(region, time).length;
  return !isSilhouette(region) && otherCount > 0 && otherCount < region.keyframes.length;
}

export function removeKeyframe(draft, time) {
  setKeyframes(draft, getOtherKeyframes(draft.region, time));
}

/** Remove the selected box. A manual segment is removed with its last box. */
export function removeBox(draft) {
  const { segment, regionIndex } = draft;
  if (segment.status === "manual" && segment.regions.length === 1) removeSegment(draft);
  else updateSegment(draft, { regions: segment.regions.toSpliced(regionIndex, 1) }, { regionIndex: null });
}

/**
 * Return a function that applies the server's tracking result for the selected box, and returns whether it
 * replaced that box. It replaces only a manual segment's single box, if that is still unchanged and has one
 * keyframe, inside the tracked range. Otherwise it becomes a new segment, so that no keyframe is lost.
 */
export function beginTracking(draft) {
  const { segment: seed, region } = draft;
  const edit = draft.getEdit(seed.id);
  return ({ start, end, regions }) => {
    const isUnchanged = draft.segmentId === seed.id && draft.getEdit(seed.id) === edit;
    const isSingleBox = seed.status === "manual" && seed.regions.length === 1 && !isSilhouette(region) && region.keyframes.length === 1;
    const isReplaced = isUnchanged && isSingleBox && containsTime({ start: start - KEYFRAME_TOLERANCE_SECONDS, end }, region.keyframes[0].time);
    if (isReplaced) updateSegment(draft, { regions, ...(start < seed.start && { start }), ...(end > seed.end && { end }) });
    else addSegment(draft, start, { template: { category: seed.category, start, end }, regions, keepSelection: true });
    return isReplaced;
  };
}

export function translateBox([left, top, right, bottom], dx, dy) {
  const [x, y] = [clamp(dx, -left, 1 - right), clamp(dy, -top, 1 - bottom)];
  return [left + x, top + y, right + x, bottom + y].map(roundCoordinate);
}

/** Return the box with two opposite corners, clamped to the frame and at least MIN_BOX_SIZE on each side. */
export function boxFromCorners([x1, y1], [x2, y2]) {
  const getInterval = (a, b) => {
    const low = clamp(Math.min(a, b), 0, 1 - MIN_BOX_SIZE);
    return [low, Math.max(a, b, low + MIN_BOX_SIZE)];
  };
  const [[left, right], [top, bottom]] = [getInterval(x1, x2), getInterval(y1, y2)];
  return [left, top, right, bottom].map(roundCoordinate);
}
