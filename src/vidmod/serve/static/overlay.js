// The overlays on the frame: editable boxes, the redaction preview and the heat map.

import { addBox, beginBoxEdit, boxFromCorners, translateBox } from "./box-edits.js";
import { $, createElement, formatName, startDrag, toPercent } from "./dom.js";
import { getMaskLayers } from "./masks.js";
import { FULL_FRAME, containsTime, getBoxAt, getBoxesAt, hidesPixels, isExposed } from "./regions.js";
import { findTimeIndex } from "./timecode.js";

const [boxLayer, heatmapCanvas] = [$("#boxes"), $("#heatmap")];
const CORNER_EDGES = ["0,1", "2,1", "0,3", "2,3"]; // for each corner, indices into [left, top, right, bottom]
const MIN_DRAWN_SIZE = 0.02; // a fraction of the frame
const REDACTION_LABELS = { card: "a card", cut: "cut out", mute: "muted", bleep: "bleeped" };
const MAX_HEATMAP_OFFSET_SECONDS = 1; // a more distant sample does not describe the current frame
const HEATMAP_PIXELS = 256;

export function drawBoxes(draft, { time }) {
  const boxes = getBoxesAt(draft.segments, draft.report, time);
  const { media } = draft.report;
  const irregularBoxes = boxes.filter(({ segment, polygons }) => polygons || segment.margin || segment.keep_clear);
  const exposedSegments = draft.segments.filter((segment) => isExposed(segment, draft.report) && containsTime(segment, time));
  $("#exposed-label").textContent = [...new Set(exposedSegments.map(({ category }) => `${formatName(category)}: not hidden`))].join(", ");
  boxLayer.replaceChildren(...boxes.map((entry) => createOutline(draft, entry)));
  $("#masks").replaceChildren(...boxes.flatMap((entry) => createMask(entry, media)));
  $("#highlights").replaceChildren(...irregularBoxes.flatMap((entry) => createMask(entry, media)));
}

const toBoxStyle = ([left, top, right, bottom]) =>
  ({ left: toPercent(left), top: toPercent(top), width: toPercent(right - left), height: toPercent(bottom - top) });

/** Join `polygons` into one CSS polygon. Each link to the origin is traced in both directions, so it has no area. */
function toClipPath({ box, polygons, fillRule }) {
  const formatPoint = (point) => point.map((value, axis) => toPercent((value - box[axis]) / (box[axis + 2] - box[axis]))).join(" ");
  return `polygon(${fillRule}, ${polygons.flatMap((points) => [box.slice(0, 2), ...points, points[0]]).map(formatPoint)})`;
}

const createMask = (entry, media) =>
  getMaskLayers(entry, media).map((layer) => createElement("div", {
    style: { ...toBoxStyle(layer.box), "clip-path": layer.polygons ? toClipPath(layer) : "none" },
    "data-status": entry.segment.status,
    "data-style": entry.segment.style ?? "blur",
  }));

function createOutline(draft, { segment, region, regionIndex, box, polygons }) {
  const [isFullFrame, isSelected] = [region === FULL_FRAME, region === draft.region];
  const tag = [
    formatName(segment.category),
    REDACTION_LABELS[segment.style] ?? (isFullFrame && hidesPixels(segment) && "whole frame"),
    polygons?.length === 0 && "nothing hidden",
    segment.isUnreadable && "unreadable range",
    REDACTION_LABELS[segment.sound],
  ].filter(Boolean).join(", ");
  return createElement(
    "div",
    {
      class: isFullFrame ? "box full-frame" : "box",
      style: toBoxStyle(box),
      "data-status": segment.status,
      "data-segment": segment.id,
      "data-region": regionIndex,
      "aria-current": isSelected,
    },
    createElement("span", { class: box[0] > 0.5 ? "tag align-right" : "tag" }, tag),
    ...(isSelected ? CORNER_EDGES : []).map((edges) => createElement("span", { class: "corner", "data-edges": edges })),
  );
}

export function bindBoxEvents(app) {
  boxLayer.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    app.player.pause();
    const outline = event.target.closest(".box");
    (outline ? dragExistingBox : dragNewBox)(event, app.draft, app.player.time, outline);
  });
}

function dragNewBox(event, draft, time) {
  const preview = createElement("div", { class: "box", "data-status": "manual" });
  startDrag(event, boxLayer, {
    onMove(point, origin) {
      Object.assign(preview.style, toBoxStyle(boxFromCorners(point, origin)));
      boxLayer.append(preview);
    },
    onEnd(point, origin) {
      // In a segment that hides the full frame, an accidental tiny box would uncover the rest of it.
      const isLargeEnough = point.some((value, axis) => Math.abs(value - origin[axis]) > MIN_DRAWN_SIZE);
      if (isLargeEnough) addBox(draft, time, boxFromCorners(point, origin));
      else preview.remove();
    },
    onClick: () => draft.setSelection(draft.segmentId),
  });
}

function dragExistingBox(event, draft, time, { dataset }) {
  const edges = event.target.dataset.edges?.split(",").map(Number);
  draft.setSelection(dataset.segment, Number(dataset.region));
  const originalBox = getBoxAt(draft.region, time);
  const setBox = beginBoxEdit(draft, time, Symbol());
  startDrag(event, boxLayer, {
    onMove([x, y], [x0, y0]) {
      const box = edges
        ? boxFromCorners([x, y], edges.map((edge) => originalBox[(edge + 2) % 4]))
        : translateBox(originalBox, x - x0, y - y0);
      if (draft.region) setBox(box, { isResize: Boolean(edges) });
    },
  });
}

export function drawHeatmap(draft, { time, view }) {
  heatmapCanvas.width = heatmapCanvas.height = HEATMAP_PIXELS; // this also clears the canvas
  if (!view.heatmap) return;
  const context = heatmapCanvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  for (const { times, scores, maps } of draft.report.traces) {
    const index = findNearestIndex(times, time);
    if (!maps[index] || Math.abs(times[index] - time) > MAX_HEATMAP_OFFSET_SECONDS) continue;
    const [left, top, right, bottom] = maps[index].area.map((fraction) => fraction * HEATMAP_PIXELS);
    // Each map is normalized to its own maximum, so the score sets its opacity.
    context.globalAlpha = 0.15 + 0.5 * scores[index];
    context.drawImage(colorizeHeatmap(maps[index]), left, top, right - left, bottom - top);
  }
}

function findNearestIndex(times, time) {
  const index = findTimeIndex(times, time);
  return times[index + 1] - time < time - times[index] ? index + 1 : index;
}

function colorizeHeatmap({ columns, cells }) {
  const values = Uint8Array.from(atob(cells), (character) => character.charCodeAt(0));
  const image = new ImageData(columns, values.length / columns);
  values.forEach((value, index) => image.data.set([255, 110 + value / 2.2, 50, value], index * 4));
  const canvas = new OffscreenCanvas(image.width, image.height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
