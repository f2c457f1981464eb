// A report that is being edited: the review operations so far, the selection, and the undo history.
// The server applies the operations (vidmod.serve.operations), and the page shows its result.
//
// A target is a segment's id, or a category's threshold. Its edit is `{ base, operations }`, where
// the operation `base` restores the target's first version. Edits are immutable.

import { fetchJson, sendRequest } from "./api.js";
import { ActionError } from "./notifications.js";
import { rangesOverlap } from "./regions.js";

const SYNC_DEBOUNCE_MS = 120;

export const getTarget = ({ id, category }) => id ?? `threshold ${category}`;

export class Draft {
  /** Called after every change, and with an error if a background request fails. */
  onchange = () => {};

  segments = []; // each with its `id`
  thresholds = {};
  segmentId = null; // of the selected segment
  regionIndex = null; // of the selected region in that segment
  selection = { wasShown: false }; // replaced when another segment is selected
  #edits = {}; // by target
  #savedEdits = {};
  #syncedEdits = this.#edits; // those that `outcome` results from
  #savedVersions = {}; // by target: the saved digest or threshold, with which the server detects conflicts
  #savedOutcome;
  #undoStack = [];
  #redoStack = [];
  #undoGroup = null;
  #syncTimer;
  #lastRequest = Promise.resolve();
  #lastConflict = null;

  static async fromJob(jobId) {
    const draft = new Draft();
    draft.jobId = jobId;
    await draft.#loadReport();
    return draft;
  }

  get segment() { return this.segments.find(({ id }) => id === this.segmentId); }
  get region() { return this.segment?.regions[this.regionIndex]; }
  get sortedSegments() { return this.segments.toSorted((a, b) => a.start - b.start || (a.track ?? "").localeCompare(b.track ?? "")); }
  get borderlineSegments() { return this.outcome.doubts; }
  get canUndo() { return this.#undoStack.length > 0; }
  get canRedo() { return this.#redoStack.length > 0; }
  get isDirty() { return this.changes.length > 0; }
  get isSynced() { return this.#syncedEdits === this.#edits; }

  /** The unsaved edits, each with the version that it `replaces`. They are part of the localStorage format. */
  get changes() {
    const [edits, savedEdits] = [this.#edits, this.#savedEdits];
    return Object.entries({ ...savedEdits, ...edits })
      .filter(([target]) => edits[target] !== savedEdits[target])
      .map(([target, { base }]) => ({ base, operations: edits[target]?.operations ?? [], replaces: this.#savedVersions[target] }));
  }

  getEdit(target) { return this.#edits[target]; }

  setSelection(segmentId, regionIndex = null) {
    this.#select(segmentId, regionIndex);
    this.#undoGroup = null;
    this.onchange();
  }

  /**
   * Append `operation`, and select the `segmentId` and `regionIndex` that are given.
   * Consecutive operations with the same `undoGroup` undo together.
   */
  applyOperation(operation, { undoGroup = null, segmentId = this.segmentId, regionIndex = this.regionIndex } = {}) {
    const isGrouped = undoGroup !== null && undoGroup === this.#undoGroup;
    if (!isGrouped) this.#undoStack.push(this.#snapshot);
    [this.#undoGroup, this.#redoStack] = [undoGroup, []];
    const target = getTarget(operation);
    const { base, operations } = this.#edits[target] ?? { base: this.#createBase(operation), operations: [] };
    if (operation.op === "set_threshold") {
      this.#savedVersions[target] = this.#savedOutcome.thresholds[operation.category];
      this.thresholds = { ...this.thresholds, [operation.category]: operation.threshold };
    } else {
      if (!(target in this.#savedVersions)) this.#savedVersions[target] = base.segment?.origin?.digest;
      this.segments = echoOperation(this.segments, operation);
    }
    // A drag repeats one operation, and only its last values matter.
    const isRepeat = isGrouped && operations.at(-1)?.op === operation.op;
    this.#edits = { ...this.#edits, [target]: { base, operations: [...(isRepeat ? operations.slice(0, -1) : operations), operation] } };
    this.#select(segmentId, regionIndex);
    this.#notifyChange();
  }

  /** Show the saved report, and make `changes` the unsaved edits, as one undo step. `syncOutcome` shows them. */
  resetChanges(changes) {
    const mapByTarget = (getValue) => Object.fromEntries(changes.map((change) => [getTarget(change.base), getValue(change)]));
    const { segments, thresholds } = this.#savedOutcome;
    [this.#savedEdits, this.#redoStack, this.#undoGroup] = [{}, [], null];
    this.#undoStack = changes.length ? [{ edits: {}, segments, thresholds, segmentId: null }] : [];
    this.#edits = mapByTarget(({ base, operations }) => ({ base, operations }));
    this.#savedVersions = mapByTarget(({ replaces }) => replaces);
    if (!changes.length) this.#showOutcome(this.#edits, this.#savedOutcome);
  }

  undo() { this.#restoreSnapshot(this.#undoStack, this.#redoStack); }
  redo() { this.#restoreSnapshot(this.#redoStack, this.#undoStack); }

  /** Save the edits, and return the server's notes. `flags` may set `reviewed`, `reopened` or `note`. */
  saveReport(flags) {
    return this.#enqueueRequest(async () => {
      if (!this.isDirty && !flags) return [];
      return (await this.#sendChanges("report", { method: "PUT", headers: { "If-Match": this.revision } }, flags)).notes;
    });
  }

  /** Show what saving would produce. */
  syncOutcome() { return this.#enqueueRequest(() => this.#updateOutcome()); }

  /** Return the output's `name` and `status`. If the saved report has changed, show it and throw. */
  fetchOutputStatus() {
    return this.#enqueueRequest(() => fetchJson(`jobs/${this.jobId}/output-status`, { query: { revision: this.revision } }));
  }

  /** Call `send(revision)`. The server rejects an outdated revision, so the result matches the page. */
  sendWithRevision(send) {
    return this.#enqueueRequest(() => {
      if (this.isDirty) throw new ActionError("There are newer edits. Repeat the action to include them.");
      return send(this.revision);
    });
  }

  /** Call `send(revision)`, which changes the saved report, and show the result. The undo history ends here. */
  changeOnServer(send) {
    return this.sendWithRevision(async (revision) => {
      const result = await send(revision);
      await this.#loadReport();
      await this.#updateOutcome();
      return result;
    });
  }

  /**
   * Run requests sequentially, because each needs the revision that the previous one produced.
   * A conflict changes what the page shows, so it also cancels the requests that are waiting.
   */
  #enqueueRequest(send) {
    const knownConflict = this.#lastConflict;
    const sendOrRebase = async () => {
      if (this.#lastConflict !== knownConflict) throw this.#lastConflict;
      try {
        return await send();
      } catch (error) {
        const { revision } = this;
        if (error.status === 412) await this.#loadReport();
        if (this.revision === revision) throw error;
        const suffix = this.isDirty ? ", together with your edits" : "";
        const conflict = new ActionError(`The report was changed elsewhere. The new version is shown${suffix}. Check it before you continue.`, 412);
        await this.#updateOutcome().catch(() => {}); // the next poll repeats it
        throw (this.#lastConflict = conflict);
      }
    };
    return (this.#lastRequest = this.#lastRequest.then(sendOrRebase, sendOrRebase));
  }

  async #updateOutcome() {
    clearTimeout(this.#syncTimer);
    if (!this.isDirty) this.#showOutcome(this.#edits, this.#savedOutcome);
    else if (!this.isSynced) await this.#sendChanges("decide", { method: "POST", query: { revision: this.revision } });
  }

  async #sendChanges(route, options, flags) {
    const { changes } = this;
    const [sentEdits, operations] = [this.#edits, changes.flatMap(toOperations)];
    const outcome = await fetchOutcome(`jobs/${this.jobId}/${route}`, { ...options, json: { operations, ...flags } }).catch((error) => {
      const index = error.headers?.get("Vidmod-Operation");
      if (index) this.#discardOperation(operations[index], error);
      throw error;
    });
    // An unchanged revision means that the report already has these edits.
    const isSaved = options.method === "PUT" || outcome.revision === this.revision;
    if (isSaved) [this.#savedEdits, this.#savedOutcome, this.revision] = [sentEdits, outcome, outcome.revision];
    for (const { base } of changes) {
      const version = getVersion(outcome, base);
      // A segment that equals its saved version, as after a lost response, is not in conflict with it.
      const isSameSegment = base.id && version && version === getVersion(this.#savedOutcome, base);
      if (isSaved || isSameSegment) this.#savedVersions[getTarget(base)] = version;
    }
    if (this.#edits === sentEdits) this.#showOutcome(sentEdits, outcome);
    else this.#notifyChange();
    return outcome;
  }

  /** Remove the `operation` that the server rejected with `error`, so that the others can be saved. */
  #discardOperation(operation, error) {
    const target = getTarget(operation);
    const { [target]: edit, ...edits } = this.#edits;
    if (operation.op !== "set_threshold" && edit) {
      edits[target] = { base: edit.base, operations: edit.operations.filter((other) => other !== operation) };
    }
    [this.#edits, this.#lastConflict] = [edits, error];
    error.message = `The edit was not applied: ${error.message}`;
    this.#notifyChange();
  }

  /** Load the saved report, and keep the unsaved edits. */
  async #loadReport() {
    const [response, outcome] = await Promise.all([
      sendRequest(`jobs/${this.jobId}/report`),
      fetchOutcome(`jobs/${this.jobId}/decide`, { method: "POST", json: {} }),
    ]);
    const report = await response.json();
    if (getRevision(response) !== outcome.revision) return this.#loadReport();
    if (outcome.revision === this.revision) return;
    [this.report, this.#savedOutcome, this.revision] = [report, outcome, outcome.revision];
    this.loadedAtMs = performance.now();
    this.resetChanges(this.changes);
  }

  #createBase({ id, category }) {
    if (!id) return { op: "set_threshold", category, threshold: this.thresholds[category] };
    const segment = this.segments.find((other) => other.id === id);
    return { op: "restore", id, segment: segment ? { ...segment, id: undefined } : null };
  }

  get #snapshot() { return { edits: this.#edits, segments: this.segments, thresholds: this.thresholds, segmentId: this.segmentId }; }

  #restoreSnapshot(sourceStack, targetStack) {
    if (!sourceStack.length) return;
    targetStack.push(this.#snapshot);
    const { edits, segments, thresholds, segmentId } = sourceStack.pop();
    [this.#edits, this.segments, this.thresholds] = [{ ...edits }, segments, thresholds];
    this.#undoGroup = null;
    this.#select(segmentId, null);
    this.#notifyChange();
  }

  #select(segmentId, regionIndex) {
    if (segmentId !== this.segmentId) this.selection = { wasShown: false };
    Object.assign(this, { segmentId, regionIndex });
  }

  #notifyChange() {
    const syncOutcome = () => this.syncOutcome().catch((error) => this.onchange(error));
    clearTimeout(this.#syncTimer);
    if (this.isDirty) this.#syncTimer = setTimeout(syncOutcome, SYNC_DEBOUNCE_MS);
    else this.#showOutcome(this.#edits, this.#savedOutcome);
    this.onchange();
  }

  #showOutcome(edits, outcome) {
    const previous = this.segment;
    [this.#syncedEdits, this.outcome, this.segments, this.thresholds] = [edits, outcome, outcome.segments, outcome.thresholds];
    if (!this.segment) {
      // A threshold changes a detection's range, and with it the id. The selection follows a unique successor.
      const successors = this.segments.filter((other) =>
        previous?.status === "detected" && other.status === "detected" && other.category === previous.category && rangesOverlap(previous, other));
      if (successors.length === 1) this.segmentId = successors[0].id;
      else this.#select(null, null);
    }
    if (!this.region) this.regionIndex = null;
    this.onchange();
  }
}

/** Return the hash in the ETag of `response`. A compressing proxy may add a prefix or a suffix. */
const getRevision = (response) => response.headers.get("ETag").match(/[0-9a-f]{32}/)[0];

const getVersion = ({ segments, thresholds }, { id, category }) =>
  id ? segments.find((segment) => segment.id === id)?.origin?.digest : thresholds[category];

async function fetchOutcome(path, options) {
  const response = await sendRequest(path, options);
  const { segments, segment_ids: ids, ...outcome } = await response.json();
  return { ...outcome, revision: getRevision(response), segments: segments.map((segment, index) => ({ ...segment, id: ids[index] })) };
}

const toOperations = ({ base, operations, replaces }) =>
  base.op === "restore" ? [{ ...base, replaces }, ...operations] : [{ ...(operations.at(-1) ?? base), replaces }];

/** Return `segments` with the values of an operation, to show until the server responds. They are never sent. */
function echoOperation(segments, { op, id, fields, label }) {
  if (op === "add") return [...segments, { id, status: "manual", action: "blur", ...fields }];
  if (op === "remove") return segments.filter((segment) => segment.id !== id);
  const values = fields ?? { status: op === "accept" ? "accepted" : "dismissed", label };
  return segments.map((segment) => (segment.id === id ? { ...segment, ...values } : segment));
}
