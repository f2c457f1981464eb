// The queue panel: a paginated job list, sorted by score with reviewed jobs last, and file uploads.

import { buildUrl, fetchJson, uploadFile } from "./api.js";
import { $, drawList } from "./dom.js";
import { getStoredJobIds } from "./draft-storage.js";
import { ActionError, runAction, runWithProgress, showAlert } from "./notifications.js";

const PAGE_SIZE = 100;

let lastUpload = Promise.resolve();
let pendingUploadCount = 0;

export const hasPendingUploads = () => pendingUploadCount > 0;

export const isBusy = (job) => job.state === "queued" || job.state === "running";

export function describeJob(job) {
  if (job.state === "queued") return "waiting";
  if (job.state === "running") {
    const percent = job.progress == null ? "" : ` ${Math.round(job.progress * 100)}%`;
    return (job.stage ?? "starting").toLowerCase() + percent;
  }
  if (job.state === "failed") return "failed";
  const verdict = job.verdict === "clean" && job.doubts ? "in doubt" : job.verdict;
  const output = job.decision === "reject" ? "rejected" : job.output && "rendered";
  return [job.reviewed ? "reviewed" : verdict, job.decision === "flag" && "not hidden", output].filter(Boolean).join(" · ");
}

/** Return the `data-status` value that sets the color of `job`. */
function getDisplayStatus(job) {
  if (job.state === "failed") return "failed";
  if (job.reviewed) return job.decision === "flag" ? "exposed" : "accepted";
  return job.verdict === "flagged" || job.doubts ? "detected" : "none";
}

export class Queue {
  jobs = [];
  total = 0;
  offset = 0;
  #latestRequest = null;

  /** The value of each option in the filter menu is a query string. */
  get #filters() {
    return { search: $("#search").value.trim(), ...Object.fromEntries(new URLSearchParams($("#filter").value)) };
  }

  get isFiltered() { return Object.values(this.#filters).some(Boolean); }
  get hasPreviousPage() { return this.offset > 0; }
  get hasNextPage() { return this.offset + PAGE_SIZE < this.total; }

  stepPage(direction) { this.offset = Math.max(this.offset + direction * PAGE_SIZE, 0); }

  async loadPage() {
    const request = (this.#latestRequest = fetchJobs({ ...this.#filters, offset: this.offset }));
    const listing = await request;
    if (request !== this.#latestRequest) return;
    Object.assign(this, listing);
    if (this.jobs.length || !this.hasPreviousPage) return;
    this.stepPage(-1);
    await this.loadPage();
  }

  /** Yield the scanned, unreviewed jobs by descending score: those that match the filters, and then all. */
  async *listUnreviewedJobs() {
    for (const filters of this.isFiltered ? [this.#filters, {}] : [{}]) {
      for (let offset = 0, total = 1; offset < total; offset += PAGE_SIZE) {
        const listing = await fetchJobs({ ...filters, reviewed: false, offset });
        yield* listing.jobs.filter((job) => job.verdict);
        total = listing.total;
      }
    }
  }
}

const fetchJobs = (query) => fetchJson("jobs", { query: { order: "score", limit: PAGE_SIZE, ...query } });

const getThumbnailUrl = ({ id, verdict, decision, output, report_modified: modified }, canReview) =>
  verdict && decision !== "reject" && (canReview || output) ? buildUrl(`jobs/${id}/thumbnail`, { modified }) : null;

export function drawQueue(app) {
  const { jobs, total, offset, hasPreviousPage, hasNextPage } = app.queue;
  const unsavedIds = getStoredJobIds();
  const describeClaim = ({ claimed_by: name }) => name && name !== app.session.name && `claimed by ${name}`;
  drawList($("#jobs"), jobs.map((job) => ({
    key: job.id,
    title: job.name,
    detail: [unsavedIds.has(job.id) ? "unsaved edits" : describeJob(job), describeClaim(job)].filter(Boolean).join(" · "),
    score: job.score,
    status: getDisplayStatus(job),
    thumbnailUrl: getThumbnailUrl(job, app.canReview),
    isCurrent: job.id === app.job?.id,
    onclick: () => runAction(() => app.openJob(job)),
  })));
  $("#pagination").hidden = !hasPreviousPage && !hasNextPage;
  const count = app.canReview ? `${jobs.filter((job) => job.reviewed).length} of ${total} reviewed` : `${total} uploaded`;
  $("#job-count").textContent = $("#pagination").hidden ? count : `${offset + 1}–${offset + jobs.length} of ${total}`;
}

export function bindQueueEvents(app) {
  $("#filters").addEventListener("input", () => {
    app.queue.offset = 0;
    runAction(() => app.pollServer());
  });
  $("#upload").hidden = !app.session.uploads || app.session.role === "reviewer";
  $("#upload input").addEventListener("change", ({ target }) => {
    enqueueUploads(app, [...target.files]);
    target.value = "";
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault(); // by default, the browser navigates to a dropped file and plays it unblurred
      document.body.classList.toggle("dropping", type === "dragover" && !$("#upload").hidden);
      if (type !== "drop") return;
      if (app.session.uploads) enqueueUploads(app, [...event.dataTransfer.files]);
      else showAlert("vidmod review accepts no uploads. It shows only the files that it was started with.");
    });
  }
}

/** Upload `files` sequentially. A failure shows an alert with the file's name, and does not stop the others. */
function enqueueUploads(app, files) {
  pendingUploadCount += files.length;
  files.forEach((file, index) => {
    const title = `Uploading ${file.name}${files.length > 1 ? ` (${index + 1} of ${files.length})` : ""}`;
    lastUpload = lastUpload.then(async () => {
      await submitFile(file, title, app.session).catch(({ message }) => showAlert(`${file.name} was not uploaded: ${message}`));
      pendingUploadCount -= 1;
      runAction(() => app.pollServer());
    });
  });
}

async function submitFile(file, title, { max_upload_megabytes: maxMegabytes }) {
  // The server rejects an upload in progress by closing the connection, which loses its error message.
  if (file.size > maxMegabytes * 1e6) throw new ActionError(`it is over the limit of ${maxMegabytes} MB`);
  await runWithProgress(title, (onProgress) => uploadFile(file, onProgress));
}
