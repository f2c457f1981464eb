// The command table: every action of a key or a button. The shortcut help is generated from it.

import { fetchJson } from "./api.js";
import * as boxEdits from "./box-edits.js";
import { $ } from "./dom.js";
import * as jobActions from "./job-actions.js";
import { ActionError, runWithProgress, showToast } from "./notifications.js";
import { isBusy } from "./queue.js";
import { FULL_FRAME, getBoxAt, getBoxesAt } from "./regions.js";
import * as edits from "./segment-edits.js";
import { getShotBoundaries, scaleZoom } from "./timeline.js";

const NUDGE_FRACTION = 0.01;
const ARROW_VECTORS = { "←": [-1, 0], "→": [1, 0], "↑": [0, -1], "↓": [0, 1] };
const REPEATABLE = { isRepeatable: true };

const defineCommand = (keys, title, isEnabled, run, options) => ({ keys: keys.split(" "), title, isEnabled, run, ...options });

/** `keys` alternate between backward and forward, and `run` receives the direction, -1 or 1. */
const defineStepCommand = (keys, title, isEnabled, run) =>
  defineCommand(keys, title, isEnabled, (key) => run(keys.split(" ").indexOf(key) % 2 ? 1 : -1), REPEATABLE);

const defineButton = (isEnabled, run, options) => defineCommand("", "", isEnabled, run, options);

/**
 * Return the commands by group and name. Each has `keys`, a `title`, `isEnabled()` and `run(key)`, and
 * a toggle has `isPressed()`. If commands share a key, the first enabled one runs. Key auto-repeat
 * and the second click of a double click run only a command that `isRepeatable`.
 */
export const createCommands = (app) => ({
  Boxes: createBoxCommands(app),
  Segments: createSegmentCommands(app),
  Player: createPlayerCommands(app),
  View: createViewCommands(app),
  Files: createFileCommands(app),
});

function createBoxCommands(app) {
  const { player } = app;
  const getVisibleBoxes = () => getBoxesAt(app.draft.segments, app.draft.report, player.time).filter(({ region }) => region !== FULL_FRAME);
  const hasSelectedBox = () => app.draft?.region && getVisibleBoxes().some(({ region }) => region === app.draft.region);

  function selectNextBox() {
    const boxes = getVisibleBoxes();
    if (!boxes.length) throw new ActionError("There is no box on this frame.");
    const next = boxes[(boxes.findIndex(({ region }) => region === app.draft.region) + 1) % boxes.length];
    app.draft.setSelection(next.segment.id, next.regionIndex);
  }

  function nudgeBox(key) {
    const [dx, dy] = ARROW_VECTORS[key.at(-1)].map((sign) => sign * NUDGE_FRACTION);
    const [left, top, right, bottom] = getBoxAt(app.draft.region, player.time);
    const isResize = key.startsWith("Shift");
    const box = isResize
      ? boxEdits.boxFromCorners([left, top], [right + dx, bottom + dy])
      : boxEdits.translateBox([left, top, right, bottom], dx, dy);
    boxEdits.beginBoxEdit(app.draft, player.time, `nudge ${player.time}`)(box, { isResize });
  }

  const canRemoveKeyframe = () => hasSelectedBox() && boxEdits.canRemoveKeyframe(app.draft.region, player.time);

  async function trackBox() {
    const [{ draft }, { time }] = [app, player];
    const applyResult = boxEdits.beginTracking(draft);
    const json = { time: (time + player.frameRange.end) / 2, box: getBoxAt(draft.region, time) };
    const result = await runWithProgress("Following the box", () => fetchJson(`jobs/${draft.jobId}/follow`, { method: "POST", json }));
    if (!applyResult(result)) showToast("The followed box was added as a new segment. The selected box keeps its keyframes.");
  }

  return {
    addBox: defineCommand("B", "Add a box, or just drag", () => app.draft, () =>
      boxEdits.addBox(app.draft, player.time, [0.3, 0.3, 0.7, 0.7])),
    selectNextBox: defineCommand("X", "Select the next box", () => app.draft, selectNextBox),
    moveBox: defineCommand("← → ↑ ↓", "Move it: a keyframe", hasSelectedBox, nudgeBox, REPEATABLE),
    resizeBox: defineCommand("Shift+← Shift+→ Shift+↑ Shift+↓", "Resize it", hasSelectedBox, nudgeBox, REPEATABLE),
    trackBox: defineCommand("F", "Follow what is in it", () => hasSelectedBox() && !player.isStill, trackBox),
    removeBox: defineCommand("Delete", "Remove it", hasSelectedBox, () => boxEdits.removeBox(app.draft)),
    removeKeyframe: defineCommand("Shift+Delete", "Remove its keyframe", canRemoveKeyframe, () =>
      boxEdits.removeKeyframe(app.draft, player.time)),
    clearSelection: defineCommand("Esc", "Deselect the box or segment", () => app.draft?.segment, () =>
      app.draft.setSelection(app.draft.region ? app.draft.segmentId : null)),
  };
}

function createSegmentCommands(app) {
  const { player } = app;
  const hasStatus = (...statuses) => statuses.includes(app.draft?.segment?.status);
  const canAccept = () => hasStatus("detected", "dismissed");
  const canDismiss = () => hasStatus("detected", "accepted", "manual");
  const canMoveEdge = () => !player.isStill && canDismiss();
  const isViolence = () => app.draft?.segment?.category === "violence" && !hasStatus("manual");

  const guardEdit = (edit, options) => () => {
    edits.checkSelection(app.draft, player.frameRange, options);
    edit(app.draft);
  };
  const createEdgeMove = (edge) =>
    guardEdit((draft) => edits.setRange(draft, { [edge]: player.frameRange[edge] }), { isEdgeMove: true });

  function stepSegment(direction) {
    const { sortedSegments, segment } = app.draft;
    const index = !segment && direction < 0 ? 0 : sortedSegments.indexOf(segment);
    app.goToSegment(sortedSegments.at((index + direction) % sortedSegments.length).id);
  }

  function selectVisibleSegment() {
    const segments = edits.findVisibleSegments(app.draft, player.frameRange);
    if (!segments.length) throw new ActionError("There is no segment on this frame.");
    app.draft.setSelection(segments[(segments.indexOf(app.draft.segment) + 1) % segments.length].id);
  }

  const dismissOrRemove = (draft) => (hasStatus("manual") ? edits.removeSegment(draft) : edits.dismissSegment(draft));

  function stepThreshold(direction) {
    const { thresholds } = app.draft;
    const categories = Object.keys(thresholds);
    const category = categories.find((name) => name === app.draft.segment?.category) ?? categories[0];
    if (category) edits.setThreshold(app.draft, category, thresholds[category] + direction * 0.05);
  }

  return {
    stepSegment: defineStepCommand("↑ ↓", "Previous, next", () => app.draft?.segments.length, stepSegment),
    selectVisibleSegment: defineCommand("S", "Select the one on screen", () => app.draft, selectVisibleSegment),
    acceptSegment: defineCommand("A", "Accept", canAccept, guardEdit(edits.acceptSegment)),
    dismissSegment: defineCommand("D", "Dismiss; remove an added one", canDismiss, guardEdit(dismissOrRemove)),
    dismissAsSport: defineCommand("C", "Dismiss as combat sport", isViolence, guardEdit((draft) => edits.dismissSegment(draft, "combat_sport"))),
    removeSegment: defineCommand("Delete", "", () => hasStatus("manual") && !app.draft.region, guardEdit(edits.removeSegment)),
    addSegment: defineCommand("N", "Add one here", () => app.draft, () => edits.addSegment(app.draft, player.time)),
    markIn: defineCommand("I", "Start on this frame", canMoveEdge, createEdgeMove("start")),
    markOut: defineCommand("O", "End with this frame", canMoveEdge, createEdgeMove("end")),
    stepThreshold: defineStepCommand("[ ]", "Lower, raise the threshold", () => app.draft, stepThreshold),
  };
}

function createPlayerCommands(app) {
  const { player } = app;
  const isVideo = () => app.draft && !player.isStill;
  const hasShots = () => isVideo() && app.draft.report.traces.some(({ cuts }) => cuts?.length);

  /** Seek to the previous or next of `ranges`, wrapping around at either end. */
  function stepRange(ranges, direction) {
    const { start, end } = player.frameRange;
    const previous = ranges.findLast((range) => player.frameIndex.getEnd(range.start) < start) ?? ranges.at(-1);
    player.pause();
    player.seekToRange(direction > 0 ? ranges.find((range) => range.start >= end) ?? ranges[0] : previous);
  }

  function stepBorderline(direction) {
    stepRange(app.draft.borderlineSegments, direction);
    app.draft.setSelection(null);
  }

  const stepShot = (direction) =>
    stepRange(getShotBoundaries(app.draft.report).map(([, time]) => ({ start: player.frameIndex.getStart(time) })), direction);

  return {
    togglePlayback: defineCommand("Space", "Play, pause", isVideo, () => player.togglePlayback()),
    stepFrame: defineStepCommand(", . ← →", "A frame back, forward", isVideo, (direction) => player.stepFrames(direction)),
    stepSecond: defineStepCommand("< > Shift+← Shift+→", "A second", isVideo, (direction) => player.skipSeconds(direction)),
    seekToEnd: defineStepCommand("Home End", "First, last frame", isVideo, (direction) => player.seek(direction * Infinity)),
    stepBorderline: defineStepCommand("Shift+U U", "Previous, next doubt", () => app.draft?.borderlineSegments.length, stepBorderline),
    stepShot: defineStepCommand("Shift+T T", "Previous, next cut", hasShots, stepShot),
    stepSpeed: defineStepCommand("Shift+J Shift+K", "Slower, faster", isVideo, (direction) => player.stepPlaybackRate(direction)),
    stepZoom: defineStepCommand("- =", "Zoom the timeline", isVideo, (direction) => scaleZoom(2 ** direction)),
  };
}

function createViewCommands(app) {
  const { player } = app;
  const defineToggle = (key, title, setting) =>
    defineCommand(key, title, () => app.draft, () => player.updateView({ [setting]: !player.view[setting] }), {
      isPressed: () => player.view[setting],
    });
  return {
    revealOriginal: defineCommand("R", "Hold to reveal", () => app.draft, () => player.updateView({ reveal: true }), {
      onRelease: () => player.updateView({ reveal: false }),
      isPressed: () => player.view.reveal,
    }),
    toggleResult: defineToggle("V", "Blur only what the report hides", "result"),
    toggleGrayscale: defineToggle("G", "Grayscale", "grayscale"),
    toggleHeatmap: defineToggle("H", "Heat map", "heatmap"),
    toggleAudio: defineToggle("M", "Sound", "audio"),
  };
}

function createFileCommands(app) {
  const isReady = () => app.draft && !isBusy(app.job);
  const canRetry = () => ["failed", "queued"].includes(app.job?.state) && app.job.error;
  const canDelete = () => app.job && app.session.role !== "reviewer" && (app.session.uploads || !app.job.verdict);
  const saveWithToast = (message, flags) => jobActions.saveDraft(app, app.draft, flags).then((notes) => showToast(message + notes));
  const canDownload = () => app.job?.output && !isBusy(app.job) && !app.draft?.isDirty;
  const canReleaseClaim = () => app.session.role === "admin" && app.job?.claimed_by && app.job.claimed_by !== app.session.name;
  const reopenJob = () => saveWithToast("The file is open for review again.", { reopened: true });
  return {
    stepJob: defineStepCommand("K J", "Previous, next", () => true, (direction) => app.stepJob(direction)),
    focusSearch: defineCommand("/", "Search", () => true, () => $("#search").focus()),
    undo: defineCommand("Ctrl+Z", "Undo", () => app.draft?.canUndo, () => app.draft.undo(), REPEATABLE),
    redo: defineCommand("Ctrl+Shift+Z", "Redo", () => app.draft?.canRedo, () => app.draft.redo(), REPEATABLE),
    saveReport: defineCommand("Ctrl+S", "Save the report", () => app.draft, () => saveWithToast("Saved.")),
    renderOutput: defineCommand("E", "Save and render", isReady, () => jobActions.renderOutput(app)),
    finishReview: defineCommand("Ctrl+Enter", "Done: save, open the next", isReady, () => jobActions.finishReview(app)),
    showHelp: defineCommand("?", "These keys", () => app.canReview, () => $("#help").showModal()),
    downloadOutput: defineButton(canDownload, () => jobActions.downloadOutput(app)),
    exportReport: defineButton(() => app.draft, () => jobActions.exportReport(app, $("#format").value)),
    exportClips: defineButton(() => true, () => jobActions.exportClips(app)),
    showPreviousPage: defineButton(() => app.queue.hasPreviousPage, () => app.stepPage(-1), REPEATABLE),
    showNextPage: defineButton(() => app.queue.hasNextPage, () => app.stepPage(1), REPEATABLE),
    reopenJob: defineButton(() => app.draft && app.job.reviewed, reopenJob, { hideIfDisabled: true }),
    showAuditLog: defineButton(() => app.job && app.session.uploads, () => jobActions.showAuditLog(app), { hideIfDisabled: true }),
    copyDecisions: defineButton(() => isReady() && app.earlierReview, () => jobActions.copyDecisions(app)),
    blockCopies: defineButton(() => app.draft && app.session.has_blocklist, () => jobActions.blockCopies(app), { hideIfDisabled: true }),
    releaseClaim: defineButton(canReleaseClaim, () => app.releaseOtherClaim(), { hideIfDisabled: true }),
    signOut: defineButton(() => app.session.requires_key, () => app.signOut(), { hideIfDisabled: true }),
    retryJob: defineButton(canRetry, () => app.retryJob(), { hideIfDisabled: true }),
    deleteJob: defineButton(canDelete, () => app.deleteJob(), { hideIfDisabled: true }),
  };
}
