// The review operations that the pointer and the keyboard make. Each changes only the selected segment.

import { clamp, createId } from "./dom.js";
import { ActionError } from "./notifications.js";
import { containsTime, rangesOverlap } from "./regions.js";
import { formatTime } from "./timecode.js";

const NEW_SEGMENT_SECONDS = 2;

/** Return the segments that overlap `frameRange`, which has a `start` and an `end`. */
export const findVisibleSegments = (draft, frameRange) => draft.sortedSegments.filter((segment) => rangesOverlap(segment, frameRange));

export function markSelectionShown(draft, frameRange) {
  if (draft.segment && rangesOverlap(draft.segment, frameRange)) draft.selection.wasShown = true;
}

/**
 * Throw if the selected segment was never shown, or if `frameRange` shows another segment instead.
 * An edge is moved from outside its segment, so with `isEdgeMove` segments that overlap it are ignored.
 */
export function checkSelection(draft, frameRange, { isEdgeMove = false } = {}) {
  const { segment, selection } = draft;
  const isConflicting = (other) => !(isEdgeMove && rangesOverlap(other, segment));
  if (!rangesOverlap(segment, frameRange) && findVisibleSegments(draft, frameRange).some(isConflicting)) {
    throw new ActionError("Another segment is on screen, so nothing was changed. Press S to select it.");
  }
  if (!selection.wasShown) throw new ActionError("The selected segment has not been on screen yet.");
}

/** Set `fields` of the selected segment. `options` are those of `Draft.applyOperation`. */
export function updateSegment(draft, fields, options) {
  draft.applyOperation({ op: "update", id: draft.segmentId, fields }, options);
}

export function acceptSegment(draft) {
  draft.applyOperation({ op: "accept", id: draft.segmentId }, { regionIndex: null });
}

export function dismissSegment(draft, label) {
  draft.applyOperation({ op: "dismiss", id: draft.segmentId, label }, { regionIndex: null });
}

export function removeSegment(draft) {
  draft.applyOperation({ op: "remove", id: draft.segmentId }, { segmentId: null, regionIndex: null });
}

export function setThreshold(draft, category, value) {
  const threshold = clamp(Math.round(value * 100) / 100, 0.01, 1);
  draft.applyOperation({ op: "set_threshold", category, threshold }, { undoGroup: `threshold ${category}` });
}

/** Add a segment with the range of `template`, or of the borderline segment at `time`, or else starting at `time`. */
export function addSegment(draft, time, { template, regions = [], undoGroup, keepSelection = false } = {}) {
  template ??= draft.borderlineSegments.find((segment) => containsTime(segment, time));
  const start = template?.start ?? time;
  const end = template?.end ?? Math.min(start + NEW_SEGMENT_SECONDS, draft.report.media.duration);
  const [id, category] = [createId(), template?.category ?? draft.report.checked[0] ?? "violence"];
  const selection = keepSelection ? {} : { segmentId: id, regionIndex: regions.length ? 0 : null };
  draft.applyOperation({ op: "add", id, fields: { category, start, end, regions } }, { undoGroup, ...selection });
}

/** Set the selected segment's `start`, `end` or both from `edges`. Throw at once for invalid input, so that it can be corrected. */
export function setRange(draft, edges, undoGroup) {
  const { start, end } = { ...draft.segment, ...edges };
  const { duration } = draft.report.media;
  if (start >= end) throw new ActionError(`The start (${formatTime(start)}) must be before the end (${formatTime(end)}).`);
  if (start >= duration || edges.end > duration + 0.005) throw new ActionError(`The file ends at ${formatTime(duration)}.`);
  updateSegment(draft, edges, { undoGroup });
}

/** Set `field` (category, action, style, sound, card_text or note). An empty `value` restores the policy's default. */
export function setField(draft, field, value) {
  updateSegment(draft, { [field]: value || null });
}
