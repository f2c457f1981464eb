// The entry point: binds events, and redraws the page when the application state changes.

import { authentication } from "./api.js";
import { App } from "./app.js";
import { bindControls } from "./controls.js";
import { $, formatName, needsRedraw } from "./dom.js";
import { migrateStoredEdits, storeEdits } from "./draft-storage.js";
import { bindFieldEvents, commitPendingInput, drawInspector } from "./inspector.js";
import { ActionError, runAction } from "./notifications.js";
import { bindBoxEvents, drawBoxes, drawHeatmap } from "./overlay.js";
import { bindQueueEvents, describeJob, drawQueue, hasPendingUploads, isBusy } from "./queue.js";
import { isExposed } from "./regions.js";
import { markSelectionShown } from "./segment-edits.js";
import { Session } from "./session.js";
import { formatTime } from "./timecode.js";
import { bindTimelineEvents, drawPlayhead, drawTimeline } from "./timeline.js";

const DECISION_LABELS = {
  allow: "Nothing hidden",
  flag: "Nothing hidden",
  blur: "Regions hidden",
  cover: "Whole frames hidden",
  reject: "Rejected, so no output",
};
const OUTPUT_WARNINGS = {
  outdated: "does not match this report",
  foreign: "exists, and may not match this report",
  removed: "was removed, since it no longer matched",
};

const session = new Session();
let app, drawButtons;

async function startApp() {
  addEventListener("hashchange", () => runAction(applyUrlHash));
  await runAction(applyUrlHash);
  if (!session.info) await authentication.renew();
  app = new App(session);
  if (app.canReview) migrateStoredEdits();
  document.body.dataset.role = app.session.role;
  $("#user").textContent = `${app.session.name} (${app.session.role})`;
  for (const bindEvents of [bindBoxEvents, bindTimelineEvents, bindFieldEvents, bindQueueEvents]) bindEvents(app);
  drawButtons = bindControls(app);
  [app.onchange, app.player.onchange] = [drawPage, drawFrame];
  addEventListener("beforeunload", (event) => {
    runAction(commitPendingInput);
    app.unsavedDrafts.forEach(storeEdits); // another window may have removed this one's entries
    if (!session.isEnding && (app.unsavedDrafts.length || hasPendingUploads())) event.preventDefault();
  });
  addEventListener("pagehide", () => app.releaseClaim());
  document.addEventListener("visibilitychange", () => document.hidden || runAction(() => app.pollServer()));
  await runAction(applyUrlHash);
  await app.pollServer();
}

/** Sign in with the hash's `token`, remove the token from the URL, and open the hash's `job`. */
async function applyUrlHash() {
  const { token, job: jobId } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (token) {
    const currentJobId = jobId ?? app?.job?.id;
    history.replaceState(null, "", currentJobId ? `#job=${currentJobId}` : location.pathname);
    await session.signInWithLink(token);
  }
  if (!jobId || !app) return;
  const job = await app.findJob(jobId);
  if (!job) throw new ActionError("The job in this URL is not in the queue.");
  await app.openJob(job);
}

function drawPage() {
  const { job, draft } = app;
  $("#workspace").hidden = $("#inspector").hidden = !draft;
  $("#notice").hidden = Boolean(draft);
  $("#notice p").textContent = app.canReview ? getNotice(app) : getSubmitterNotice(app);
  $("#notice button").hidden = app.canReview || !job?.output;
  $("#name").textContent = job?.name ?? (app.canReview ? "Review" : "Uploads");
  $("#summary").textContent = draft ? getSummary(app) : "";
  $("#warning").textContent = getWarning(app);
  document.title = `${draft?.isDirty ? "• " : ""}${$("#name").textContent} – vidmod`;
  drawQueue(app);
  if (draft) {
    drawInspector(app);
    drawTimeline(draft);
    drawExportFormats(app);
  }
  drawFrame();
}

function drawExportFormats({ draft, session: { exports, video_only_exports: videoOnly } }) {
  const menu = $("#format");
  const formats = Object.keys(exports).filter((format) => draft.report.media.kind === "video" || !videoOnly.includes(format));
  if (needsRedraw(menu, formats)) menu.replaceChildren(...formats.map((format) => new Option(exports[format], format, false, format === menu.value)));
}

function drawFrame() {
  const { draft, player } = app;
  drawButtons();
  if (!draft) return;
  if (player.isFrameReady) markSelectionShown(draft, player.frameRange);
  drawBoxes(draft, player);
  drawHeatmap(draft, player);
  drawPlayhead(player);
  $("#loading").hidden = player.isFrameReady && !player.errorMessage;
  $("#loading span").textContent = player.errorMessage ?? "Loading the preview";
  $("#loading progress").hidden = Boolean(player.errorMessage);
  $("#play").firstChild.data = player.isPlaying ? "Pause" : "Play";
  const rate = player.playbackRate === 1 ? "" : ` at ${player.playbackRate}×`;
  $("#timecode").textContent = `${formatTime(player.time)} / ${formatTime(player.media.duration)}${rate}`;
}

function getNotice({ job, queue }) {
  if (job) return job.error ?? (isBusy(job) ? `Not ready yet: ${describeJob(job)}` : "");
  if (queue.isFiltered) return queue.total ? "Choose a file." : "Nothing matches.";
  if (queue.jobs.some(isBusy)) return "Scanning. The first file opens as soon as it is ready.";
  return queue.total ? "Other reviewers have claimed these files." : "The queue is empty. Drop files here.";
}

function getSubmitterNotice({ job, queue }) {
  if (!job) return queue.isFiltered && !queue.total ? "Nothing matches." : "Drop files here to upload them, or choose one to see its result.";
  if (job.error || isBusy(job)) return getNotice({ job });
  const isWithdrawn = !job.output && job.decision !== "reject";
  return isWithdrawn ? "A reviewer is changing the result." : `${DECISION_LABELS[job.decision]} · ${describeJob(job)}`;
}

function getSummary({ job, draft }) {
  const { checked, unvalidated, media } = draft.report;
  const categories = checked.map((name) => formatName(name) + (unvalidated.includes(name) ? " (unvalidated)" : ""));
  const exposedCount = draft.segments.filter((segment) => isExposed(segment, draft.report)).length;
  return [
    DECISION_LABELS[draft.outcome.decision],
    exposedCount && `${exposedCount} found and not hidden`,
    checked.length ? `checked for ${categories.join(", ")}` : "no model has checked this file",
    media.lost.length && `partly unreadable, first at ${formatTime(media.lost[0].start, 1)}`,
    media.unread?.length && `not scanned: ${media.unread.join(", ")}`,
    draft.isDirty ? "unsaved edits" : describeJob(job),
  ].filter(Boolean).join(" · ");
}

function getWarning({ job, draft, outputStatus, session, pollError }) {
  if (pollError || !draft) return pollError ?? "";
  if (job.claimed_by && job.claimed_by !== session.name) return `${job.claimed_by} is reviewing this file, so you cannot save.`;
  const outputWarning = OUTPUT_WARNINGS[outputStatus?.status];
  return job.error ?? (outputWarning && !isBusy(job) ? `${outputStatus.name ?? "The output"} ${outputWarning}.` : "");
}

runAction(startApp);
