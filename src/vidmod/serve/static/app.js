// Application state: the open job, its draft and its claim, kept current by polling the server.

import { buildUrl, fetchJson, getUserHeader, sendRequest } from "./api.js";
import { isDragging } from "./dom.js";
import { deleteStoredEdits, restoreEdits, storeEdits } from "./draft-storage.js";
import { Draft } from "./draft.js";
import { ActionError, runAction, showAlert, showToast } from "./notifications.js";
import { Player } from "./player.js";
import { Queue, hasPendingUploads, isBusy } from "./queue.js";

const POLL_INTERVAL_MS = { busy: 500, idle: 4000 };
const CLAIM_RENEWAL_MS = 120_000;

export class App {
  /** Called after any change outside the player. */
  onchange = () => {};

  player = new Player();
  queue = new Queue();
  job = null;
  draft = null;
  outputStatus = null; // whether the file at the output path matches the report
  earlierReview = null; // the latest reviewed job with the same input
  openedAtMs = 0;
  pollError = null; // the message of the last poll's error
  renderingJobIds = new Set(); // jobs whose completion is to be announced
  #draftPromises = new Map(); // by job id: the open draft, and any with unsaved edits
  #loadedDrafts = new Set();
  #pollTimer;
  #claimedJobId = null;
  #claimTimer;
  #pendingClaims = new Set(); // requests in progress
  #isSigningOut = false;
  #session;

  constructor(session) {
    this.#session = session;
    // The original must not stay in a page whose user is no longer signed in.
    session.onlock = (isLocked) => {
      if (isLocked) this.player.closeMedia();
      else if (this.draft) this.#openMedia();
    };
  }

  /** The user's name and role, and the server's capabilities. */
  get session() { return this.#session.info; }
  get canReview() { return this.session.role !== "submitter"; }
  get unsavedDrafts() { return [...this.#loadedDrafts].filter((draft) => draft.isDirty); }

  async signOut() {
    if (hasPendingUploads() && !confirm("Signing out cancels the uploads in progress. Continue?")) return;
    if (this.unsavedDrafts.length && !confirm("Your unsaved edits stay in this browser until you sign in again. Sign out?")) return;
    this.#isSigningOut = true; // a poll in progress would claim the job again
    await Promise.allSettled(this.#pendingClaims);
    await this.releaseClaim();
    await this.#session.signOut().finally(() => (this.#isSigningOut = false)); // settles only on failure
  }

  /** Return the job with `id`, or undefined if it does not exist. */
  async findJob(id) {
    return fetchJson(`jobs/${encodeURIComponent(id)}`).catch((error) => {
      if (error.status !== 404) throw error;
    });
  }

  /** Fetch the queue and the open job, and schedule the next poll. */
  async pollServer() {
    try {
      await this.queue.loadPage();
      await this.#announceRenders();
      await (this.job ? this.#refreshJob(this.job) : this.#openFirstJob());
      this.pollError = null;
    } catch (error) {
      if (!(error instanceof ActionError)) throw error;
      this.pollError = error.message;
    } finally {
      clearTimeout(this.#pollTimer);
      const hasBusyJob = this.renderingJobIds.size || [this.job, ...this.queue.jobs].some((job) => job && isBusy(job));
      this.#pollTimer = setTimeout(() => runAction(() => this.pollServer()), POLL_INTERVAL_MS[hasBusyJob ? "busy" : "idle"]);
      this.onchange();
    }
  }

  /** Show `job`, or close the open job if `job` is null. */
  async openJob(job) {
    if (this.draft && this.draft.jobId === job?.id && !this.player.errorMessage) return;
    if (this.draft && !this.draft.isDirty) this.#unloadDraft(this.draft);
    this.releaseClaim({ exceptJobId: job?.id });
    [this.job, this.draft, this.outputStatus, this.earlierReview] = [job, null, null, null];
    const hash = job ? `#job=${job.id}` : "#";
    if (location.hash !== hash) history[location.hash ? "pushState" : "replaceState"](null, "", hash);
    this.player.closeMedia();
    this.onchange();
    if (!job?.verdict || !this.canReview) return;

    // Both are shown at once, so that the offer never moves a row under the pointer.
    const [draft, [earlierReview]] = await Promise.all([this.getDraft(job.id), fetchJson(`jobs/${job.id}/earlier-reviews`)]);
    if (this.job?.id !== job.id || this.draft) return; // superseded by a later call
    [this.draft, this.earlierReview, this.openedAtMs] = [draft, earlierReview, performance.now()];
    this.#openMedia();
    this.onchange();
    await this.#refreshJob(job);
    this.onchange();
  }

  /** Open the highest-scoring unreviewed job that can be claimed, and return false if there is none. */
  async openNextJob() {
    const previousId = this.job?.id;
    for await (const job of this.queue.listUnreviewedJobs()) {
      if (this.job?.id !== previousId) return true;
      if (job.id === previousId || !(await this.#claimJob(job.id))) continue;
      await this.openJob(job);
      return true;
    }
    return false;
  }

  /** Open the previous (`direction` -1) or next (1) job in the queue. */
  async stepJob(direction) {
    const { queue } = this;
    let job = queue.jobs[queue.jobs.findIndex(({ id }) => id === this.job?.id) + direction];
    if (!job && (direction > 0 ? queue.hasNextPage : queue.hasPreviousPage)) {
      await this.stepPage(direction);
      job = queue.jobs.at(direction > 0 ? 0 : -1);
    }
    if (job) await this.openJob(job);
  }

  stepPage(direction) {
    this.queue.stepPage(direction);
    return this.pollServer();
  }

  goToSegment(id) {
    this.player.seekToRange(this.draft.segments.find((segment) => segment.id === id));
    this.draft.setSelection(id);
  }

  /** Release another reviewer's claim on the open job, which only an administrator may do. */
  async releaseOtherClaim() {
    const { id, name, claimed_by: reviewer } = this.job;
    if (!confirm(`Release ${reviewer}'s claim on ${name}? They cannot save it while you have it open.`)) return;
    await sendRequest(`jobs/${id}/claim`, { method: "DELETE" });
    await this.pollServer();
  }

  async retryJob() {
    await sendRequest(`jobs/${this.job.id}/retry`, { method: "POST" });
    await this.pollServer();
  }

  async deleteJob() {
    const { job: { id, name }, draft, session } = this;
    const prompt = session.uploads ? `Delete ${name}, with its report and output?` : `Remove ${name} from the queue? Its files stay.`;
    if (!confirm(prompt)) return;
    await sendRequest(`jobs/${id}`, { method: "DELETE" });
    if (draft) this.#unloadDraft(draft);
    if (session.uploads) deleteStoredEdits(id);
    await this.openJob(null);
    await this.pollServer();
  }

  /** Return a promise of the draft of `jobId`, including any edits in localStorage. */
  getDraft(jobId) {
    if (!this.#draftPromises.has(jobId)) this.#draftPromises.set(jobId, this.#loadDraft(jobId));
    return this.#draftPromises.get(jobId);
  }

  /** Release the claimed job, unless it is `exceptJobId`. If the request fails, the claim expires. */
  releaseClaim({ exceptJobId } = {}) {
    if (!this.#claimedJobId || this.#claimedJobId === exceptJobId) return;
    const url = buildUrl(`jobs/${this.#claimedJobId}/claim`);
    this.#forgetClaim();
    return fetch(url, { method: "DELETE", headers: getUserHeader(), keepalive: true }).catch(() => {});
  }

  #forgetClaim() {
    this.#claimedJobId = null;
    clearTimeout(this.#claimTimer);
  }

  #openMedia() {
    const { draft, player } = this;
    player.openMedia(draft.jobId, draft.report.media);
    if (draft.segments.length) this.goToSegment(draft.segmentId ?? draft.sortedSegments[0].id);
    else if (draft.borderlineSegments.length) player.seekToRange(draft.borderlineSegments[0]);
  }

  /** Lock job `id` against other reviewers, replacing the previous claim. Return true on success. */
  async #claimJob(id) {
    if (this.#isSigningOut) return false;
    const request = this.#requestClaim(id);
    this.#pendingClaims.add(request);
    return request.finally(() => this.#pendingClaims.delete(request));
  }

  async #requestClaim(id) {
    try {
      await sendRequest(`jobs/${id}/claim`, { method: "PUT" });
    } catch (error) {
      if (![403, 404, 423].includes(error.status)) throw error;
      return false;
    }
    this.releaseClaim({ exceptJobId: id });
    this.#claimedJobId = id;
    clearTimeout(this.#claimTimer);
    // A hidden tab lets its claim expire.
    this.#claimTimer = setTimeout(() => document.hidden || this.#claimJob(id).catch(() => {}), CLAIM_RENEWAL_MS);
    return true;
  }

  async #loadDraft(jobId) {
    const draft = await Draft.fromJob(jobId).catch((error) => {
      this.#draftPromises.delete(jobId);
      throw error;
    });
    restoreEdits(draft);
    await runAction(async () => {
      await draft.syncOutcome();
      if (draft.isDirty) showToast("Your unsaved edits were restored. Undo discards them.");
    });
    storeEdits(draft);
    draft.onchange = (error) => {
      if (error) showToast(error.message, { isError: true });
      if (!storeEdits(draft)) showToast("The browser's storage is full. Save your edits now.", { isError: true });
      this.onchange();
    };
    this.#loadedDrafts.add(draft);
    return draft;
  }

  #unloadDraft(draft) {
    this.#draftPromises.delete(draft.jobId);
    this.#loadedDrafts.delete(draft);
  }

  async #openFirstJob() {
    const { jobs } = this.queue;
    if (!jobs.length || !this.canReview || this.queue.isFiltered || (await this.openNextJob()) || this.job) return;
    const isAvailable = (job) => !job.claimed_by || job.claimed_by === this.session.name;
    if (!jobs.some(isBusy)) await this.openJob(jobs.find(isAvailable) ?? null);
  }

  async #refreshJob({ id, name }) {
    const job = await this.findJob(id);
    if (this.job?.id !== id) return;
    if (!job) throw new ActionError(`${name} is no longer in the queue.`);
    this.job = job;
    if (!this.draft) return job.verdict && this.canReview ? this.openJob(job) : undefined;
    if (id === this.#claimedJobId && job.claimed_by !== this.session.name) this.#forgetClaim();
    if (id !== this.#claimedJobId && !document.hidden) await this.#claimJob(id);
    if (this.draft?.jobId === id && !isDragging()) await this.#refreshDraft(this.draft, job);
  }

  /** Follow changes to the report and the output. The status is cached, because it takes a read of the whole report. */
  async #refreshDraft(draft, job) {
    const cacheKey = `${job.report_modified} ${job.state} ${job.output}`;
    try {
      if (!draft.isSynced) await draft.syncOutcome();
      if (cacheKey === this.outputStatus?.cacheKey) return;
      const outputStatus = await draft.fetchOutputStatus();
      if (this.draft === draft) this.outputStatus = { ...outputStatus, cacheKey };
    } catch (error) {
      if (![400, 412].includes(error.status)) throw error;
      showToast(error.message, { isError: true });
    }
  }

  async #announceRenders() {
    for (const id of this.renderingJobIds) {
      const job = await this.findJob(id);
      if ((job && isBusy(job)) || !this.renderingJobIds.delete(id) || !job) continue;
      if (job.error) showAlert(job.error);
      else showToast(job.output ? `Rendered ${job.output}` : `${job.name} is rejected, so it has no output.`);
    }
  }
}
