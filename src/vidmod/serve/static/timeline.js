// The timeline: score curves, shot boundaries and segments. Dragging scrubs, or moves a segment's edge.

import { $, clamp, createElement, formatName, isDragging, needsRedraw, startDrag, toPercent } from "./dom.js";
import { containsTime, getDisplayStatus, getRedactions, isSilhouette } from "./regions.js";
import { setRange } from "./segment-edits.js";
import { formatTime } from "./timecode.js";

const [viewport, track, playhead, lanes] = ["#timeline", "#track", "#playhead", "#lanes"].map($);
const SERIES_COLORS = ["#f0b866", "#c9a2f5", "#7cc7ee", "#e79ac0", "#b5d67e"];
const TICK_INTERVALS_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14400];
const MIN_TICK_PIXELS = 70;
const SNAP_PIXELS = 6;
const MAX_ZOOM = 256;

let zoom = 1;
let drawnReport = null;
let drawnJobId = null;

export const getSeriesColor = (index) => SERIES_COLORS[index % SERIES_COLORS.length];

/** Return a report's shot boundaries in order, each as the [earliest, latest] time at which the shot may start. */
export const getShotBoundaries = ({ traces }) => traces.find(({ cuts }) => cuts)?.cuts ?? [];

export function drawTimeline(draft) {
  const { traces: series } = draft.report;
  if (drawnReport !== draft.report) {
    drawnReport = draft.report;
    $("#scores").replaceChildren(createShotMarks(), ...series.flatMap(createCurve));
    $("#scores").toggleAttribute("hidden", !series.length);
    if (drawnJobId !== draft.jobId) scaleZoom(0); // resets the zoom to its minimum
    drawnJobId = draft.jobId;
  }
  $("#scores").querySelectorAll("line").forEach((line, index) => {
    const y = scoreToY(draft.thresholds[series[index].category]);
    for (const attribute of ["y1", "y2"]) line.setAttribute(attribute, y);
  });
  const { jobId, segments, segmentId, regionIndex, borderlineSegments } = draft;
  if (!needsRedraw(lanes, [jobId, segments, segmentId, regionIndex, borderlineSegments])) return;
  $("#borderline-marks").replaceChildren(...borderlineSegments.map(createBorderlineMark));
  const extensions = getRedactions(segments, draft.report).filter(({ isUnreadable }) => isUnreadable);
  lanes.replaceChildren(...assignLanes(draft).map((row) => {
    const marks = row.includes(draft.segment) ? createKeyframeMarks(draft) : [];
    const extensionBars = extensions.filter((extension) => row.some(({ id }) => id === extension.id)).map(createExtensionBar);
    const bars = row.flatMap((segment) => createSegmentBars(segment, segment.id === segmentId));
    return createElement("div", { class: "lane" }, ...extensionBars, ...bars, ...marks);
  }));
  const lane = $('#lanes [aria-current="true"]')?.parentNode;
  if (lane) lanes.scrollTop = lane.offsetTop + lane.offsetHeight - lanes.offsetTop - lanes.clientHeight + 2;
}

export function drawPlayhead({ time, media }) {
  const left = toPercent(time / media.duration);
  if (left === playhead.left) return;
  playhead.left = playhead.style.left = left;
  const x = playhead.offsetLeft - viewport.scrollLeft;
  // Scrolling under a dragging pointer would move the playhead again, and so on to the end of the file.
  if (!isDragging() && (x < 0 || x > viewport.clientWidth)) centerPlayhead();
}

export function scaleZoom(factor) {
  zoom = clamp(zoom * factor, 1, MAX_ZOOM);
  track.style.setProperty("--zoom", zoom);
  drawRuler();
  centerPlayhead();
}

function centerPlayhead() {
  viewport.scrollLeft = playhead.offsetLeft - viewport.clientWidth / 2;
}

// X and Y are coordinates in the 1000 x 100 viewBox of #scores.
const scoreToY = (score) => 98 - score * 94;
const timeToX = (time) => ((time / drawnReport.media.duration) * 1000).toFixed(3);
const timeToPercent = (time) => toPercent(clamp(time / drawnReport.media.duration, 0, 1));

const toRangeStyle = ({ start, end }) =>
  ({ left: timeToPercent(start), width: timeToPercent(Math.min(end, drawnReport.media.duration) - start) });

/** Return a score series' curve and its threshold line. */
function createCurve({ times, scores }, index) {
  const points = times.map((time, i) => `L${timeToX(time)},${scoreToY(scores[i]).toFixed(1)}`);
  const [firstY, lastY] = [scores[0], scores.at(-1)].map((score) => scoreToY(score ?? 0));
  const d = `M-9,110V${firstY}${points.join("")}L1009,${lastY}V110`;
  const style = { "--series-color": getSeriesColor(index) };
  return [createElement("path", { style, d }), createElement("line", { style, x1: 0, x2: 1000 })];
}

const createShotMarks = () =>
  createElement("path", { class: "shots", d: getShotBoundaries(drawnReport).map(([, time]) => `M${timeToX(time)},0V100`).join("") });

const createBorderlineMark = (segment) =>
  createElement("div", {
    class: "borderline",
    style: toRangeStyle(segment),
    title: `Doubt: ${formatName(segment.category)} scored ${segment.score.toFixed(2)}, and is not hidden`,
  });

const createExtensionBar = (segment) =>
  createElement("div", {
    class: "extension",
    style: toRangeStyle(segment),
    "data-status": segment.status,
    title: `Unreadable frames may show ${formatName(segment.category)}, so the whole frame is hidden`,
  });

function drawRuler() {
  if (!drawnReport || !track.clientWidth) return;
  const { duration } = drawnReport.media;
  const toPixels = (seconds) => (seconds / duration) * track.clientWidth;
  const interval = TICK_INTERVALS_SECONDS.find((seconds) => toPixels(seconds) >= MIN_TICK_PIXELS) ?? duration;
  const times = Array.from({ length: Math.ceil(duration / interval) }, (_, i) => i * interval);
  const ticks = times.filter((time) => toPixels(duration - time) > MIN_TICK_PIXELS * 0.7).map((time) =>
    createElement("span", { style: { left: timeToPercent(time) } }, formatTime(time, interval < 1 ? 1 : 0)),
  );
  $("#ruler").replaceChildren(...ticks);
}

/** Partition the segments into the fewest rows in which no two overlap. */
function assignLanes({ sortedSegments }) {
  const rows = [];
  for (const segment of sortedSegments) {
    const freeRow = rows.find((row) => row.at(-1).end <= segment.start);
    if (freeRow) freeRow.push(segment);
    else rows.push([segment]);
  }
  return rows;
}

/** Return the bar of `segment`, over an outline of its original detection that shows what was trimmed. */
function createSegmentBars(segment, isSelected) {
  const { id, category, status, origin } = segment;
  const attributes = { "data-id": id, "data-status": getDisplayStatus(segment, drawnReport), "aria-current": isSelected };
  // Handles lie outside the bar, so that a click on a narrow segment never drags an edge.
  const edges = isSelected && status !== "dismissed" ? ["start", "end"] : [];
  const bar = createElement(
    "div",
    { class: "segment", title: formatName(category), style: toRangeStyle(segment), ...attributes },
    createElement("span", { class: "label" }, createElement("span", {}, formatName(category))),
    ...edges.map((edge) => createElement("span", { class: "handle", "data-edge": edge })),
  );
  const detection = status === "accepted" && origin?.detection;
  return detection ? [createElement("div", { class: "trimmed", style: toRangeStyle(detection) }), bar] : [bar];
}

const createKeyframeMarks = ({ region }) =>
  (region && !isSilhouette(region) ? region.keyframes : []).map(({ time }) => createElement("span", { class: "keyframe", style: { left: timeToPercent(time) } }));

export function bindTimelineEvents(app) {
  new ResizeObserver(drawRuler).observe(viewport);
  viewport.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    scaleZoom(event.deltaY < 0 ? 1.25 : 0.8);
  }, { passive: false });

  track.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    app.player.pause();
    (event.target.dataset.edge ? dragSegmentEdge : dragPlayhead)(event, app);
  });
}

function dragPlayhead(event, { draft, player }) {
  const seekToPoint = ([x]) => player.seek(x * player.media.duration);
  const id = event.target.closest(".segment")?.dataset.id;
  seekToPoint(startDrag(event, track, { viewport, onMove: seekToPoint }));
  if (!id) return;
  if (id !== draft.segmentId) draft.setSelection(id);
  if (!containsTime(draft.segment, player.time)) player.seekToRange(draft.segment);
}

/** Move an edge with the pointer, snapping to shots and frames. Past the other edge, it reverts. */
function dragSegmentEdge(event, { draft, player }) {
  const { edge } = event.target.dataset;
  const { duration } = player.media;
  const [original, undoGroup] = [draft.segment, Symbol()];
  const shotTimes = getShotBoundaries(drawnReport).map(([earliest, latest]) =>
    player.frameIndex.getStart(edge === "start" ? earliest : latest));
  const snapSeconds = (SNAP_PIXELS / track.clientWidth) * duration;
  startDrag(event, track, {
    viewport,
    onMove([x], [x0], { altKey }) {
      const pointerTime = clamp(original[edge] + (x - x0) * duration, 0, duration);
      const getDistance = (time) => Math.abs(time - pointerTime);
      const [shotTime] = shotTimes.filter((time) => !altKey && getDistance(time) < snapSeconds).sort((a, b) => getDistance(a) - getDistance(b));
      const { start, end } = { ...original, [edge]: shotTime ?? player.frameIndex.getNearestBoundary(pointerTime) };
      const time = (start < end ? { start, end } : original)[edge];
      if (draft.segmentId === original.id) setRange(draft, { [edge]: Math.min(time, duration) }, undoGroup);
      player.seek(edge === "end" ? time - 0.002 : time);
    },
    onClick: ([x]) => player.seek(x * duration),
  });
}
