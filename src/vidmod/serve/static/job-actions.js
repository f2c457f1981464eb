// Save, finish, render, export and audit log actions. Requests for a result carry the revision that the page shows.

import { buildUrl, downloadFile, fetchJson } from "./api.js";
import { $, createElement } from "./dom.js";
import { getStoredJobIds } from "./draft-storage.js";
import { ActionError, runAction, runWithProgress, showAlert, showToast } from "./notifications.js";
import { isBusy } from "./queue.js";

const MIN_REVIEW_MS = 800; // an earlier "Done" was probably meant for the previous job
const AUDIT_LABELS = { viewed: "viewed the original", ruled: "saved the report", blocklisted: "added it to the blocklist", done: "finished the job", failed: "could not finish" };

const finishingDrafts = new WeakSet();

/** Save `draft`, and return the server's notes about the previous output and review as sentences. */
export async function saveDraft(app, draft, flags) {
  const notes = await draft.saveReport(flags);
  await app.pollServer();
  return formatNotes(notes);
}

const formatNotes = (notes) => notes.map((note) => ` vidmod ${note}.`).join("");

export async function copyDecisions(app) {
  const { draft, earlierReview: { id, name } } = app;
  const savedNotes = await saveDraft(app, draft);
  const { notes } = await draft.changeOnServer((revision) =>
    fetchJson(`jobs/${draft.jobId}/report`, { method: "PUT", headers: { "If-Match": revision }, json: { copy_from: id } }));
  await app.pollServer();
  showToast(`The decisions on ${name} were copied and saved. Check them, and then press Done.${savedNotes}${formatNotes(notes)}`);
}

export async function blockCopies(app) {
  const { draft, job: { id, name } } = app;
  if (!confirm(`Reject ${name}, and add it to the blocklist? Later uploads that contain any part of it will match.`)) return;
  await saveDraft(app, draft);
  const { entry } = await runWithProgress(`Blocking ${name}`, () => draft.changeOnServer(() => fetchJson(`jobs/${id}/blocklist`, { method: "POST" })));
  await app.pollServer();
  showToast(`${name} is rejected, and is entry ${entry} of the blocklist.`);
}

export async function finishReview(app) {
  const { job, draft, openedAtMs } = app;
  if (finishingDrafts.has(draft)) return;
  if (performance.now() - Math.max(openedAtMs, draft.loadedAtMs) < MIN_REVIEW_MS) {
    throw new ActionError(`${job.name} has only just opened or changed, so it is not marked as done.`);
  }
  finishingDrafts.add(draft);
  try {
    const notes = await saveDraft(app, draft, { reviewed: true });
    const output = await fetchOutputStatus(draft);
    if (output.status === "foreign" && !(await startRender(draft, output))) {
      showAlert(`${output.name} was not replaced, and may show what the report hides.`);
    }
    if (isBusy(await fetchJson(`jobs/${job.id}`))) app.renderingJobIds.add(job.id);
    const hasNext = app.draft !== draft || (await app.openNextJob());
    showToast(`${job.name} is done.${notes}${hasNext ? "" : " Nothing else is ready for review."}`);
  } finally {
    finishingDrafts.delete(draft);
  }
}

export async function renderOutput(app) {
  const { draft } = app;
  const notes = await saveDraft(app, draft);
  if (notes && draft.outcome.decision === "reject") return showToast(`Saved.${notes}`);
  if (await startRender(draft, await fetchOutputStatus(draft))) app.renderingJobIds.add(draft.jobId);
  await app.pollServer();
}

export async function downloadOutput({ job, draft }) {
  const { status } = await (draft ? fetchOutputStatus(draft) : fetchJson(`jobs/${job.id}/output-status`));
  if (status !== "current") throw new ActionError("No output matches this report. It must be rendered first.");
  // The browser downloads it directly, because an output may not fit in memory.
  createElement("a", { href: buildUrl(`jobs/${job.id}/output`, { revision: draft?.revision }), download: "" }).click();
}

export async function exportReport(app, format) {
  const { job, draft } = app;
  await saveForExport(app, draft, job.name);
  await fetchOutputStatus(draft);
  // This bypasses the draft's request queue, so that a slow export does not block later saves.
  await downloadFile(`Exporting ${job.name}`, `jobs/${job.id}/export/${format}`, { revision: draft.revision });
}

export async function exportClips(app) {
  const unsavedJobs = await findOtherUnsavedJobs(app);
  const names = unsavedJobs.map(({ name }) => name).join(", ");
  if (names && !confirm(`There are unsaved decisions on ${names}. Save them and continue?`)) return;
  for (const { id, name } of unsavedJobs) {
    await saveForExport(app, await app.getDraft(id), name).catch((error) => {
      throw new ActionError(`${name} was not saved, so no clips were exported: ${error.message}`);
    });
  }
  if (app.draft) await saveForExport(app, app.draft, app.job.name).then(() => fetchOutputStatus(app.draft));
  const omitted = JSON.parse((await downloadFile("Exporting the clips", "clips")).get("Vidmod-Left-Out"));
  if (omitted) showAlert(`Omitted from the clips (${omitted.count}, listed in left-out.txt): ${omitted.first.join("; ")}`);
}

/** An export saves as a side effect, so any consequence for the output stays on screen. */
async function saveForExport(app, draft, name) {
  const notes = await saveDraft(app, draft);
  if (notes) showAlert(`${name} was saved for the export.${notes}`);
}

/** Show the open job's explanation and audit log, with a form that adds a note. */
export async function showAuditLog(app) {
  const { job: { id }, draft } = app;
  const [{ explanation }, events] = await Promise.all([fetchJson(`jobs/${id}`), fetchJson(`jobs/${id}/history`)]);
  const rows = events.map(({ time, who, action, detail, note }) => {
    const description = [AUDIT_LABELS[action] ?? action, detail && `(${detail})`, note && `“${note}”`].filter(Boolean).join(" ");
    const cells = [new Date(time).toLocaleString(), who, description];
    return createElement("tr", {}, ...cells.map((text) => createElement("td", {}, text)));
  });
  $("#history tbody").replaceChildren(...rows);
  $("#explanation").textContent = explanation?.text ?? "";
  const [form, input, errorLabel] = [$("#note-form"), $("#note-form input"), $("#note-form .error")];
  if (form.dataset.jobId !== id) form.reset();
  [form.dataset.jobId, form.hidden, errorLabel.textContent] = [id, !draft, ""];
  form.onsubmit = async (event) => {
    event.preventDefault();
    const note = input.value;
    form.reset(); // so that a second Enter does not repeat the note
    try {
      const notes = await saveDraft(app, draft, { note });
      if (notes) showAlert(`Saved.${notes}`);
    } catch (error) {
      [input.value, errorLabel.textContent] = [note, error.message];
      return;
    }
    if ($("#history").open) await runAction(() => showAuditLog(app));
  };
  if (!$("#history").open) $("#history").showModal();
}

/** Return the output's `name` and `status`. Throws if `draft` has unsaved edits, or its revision is outdated. */
const fetchOutputStatus = (draft) =>
  draft.sendWithRevision((revision) => fetchJson(`jobs/${draft.jobId}/output-status`, { query: { revision } }));

/** Start rendering `draft`. Return false if the user declines to replace a file that vidmod did not write. */
async function startRender(draft, { name, status }) {
  const replace = status === "foreign";
  const question = draft.outcome.decision === "reject" ? "The input is rejected. Remove it?" : "Replace it?";
  if (replace && !confirm(`${name} exists, and may not hide what this report does. ${question}`)) return false;
  await draft.sendWithRevision((revision) => fetchJson(`jobs/${draft.jobId}/render`, { method: "POST", query: { revision, replace } }));
  if (replace && draft.outcome.decision === "reject") showAlert(`vidmod is removing ${name}: its input is rejected.`);
  return true;
}

async function findOtherUnsavedJobs(app) {
  const ids = new Set([...getStoredJobIds(), ...app.unsavedDrafts.map(({ jobId }) => jobId)]);
  ids.delete(app.draft?.jobId);
  const jobs = await Promise.all([...ids].map((id) => app.findJob(id)));
  return jobs.filter(Boolean);
}
