// Makes random edits to one job of a real server from two windows, and asserts the guarantees in docs/guides/review.md:
// 1. an edit changes only its target; 2. an export matches the page; 3. no edit is lost.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { authentication, fetchJson, sendRequest } from "./api.js";
import * as boxEdits from "./box-edits.js";
import { restoreEdits, storeEdits } from "./draft-storage.js";
import { Draft } from "./draft.js";
import { ActionError } from "./notifications.js";
import { containsTime, getBoxAt, getBoxesAt, rangesOverlap } from "./regions.js";
import * as edits from "./segment-edits.js";

const { serverUrl, token, user, jobId, seeds, stepCount } = JSON.parse(readFileSync(0));
const reportPath = `jobs/${jobId}/report`;
const counts = {};
authentication.user = encodeURIComponent(user);
const countEvent = (name) => (counts[name] = (counts[name] ?? 0) + 1);

let randomState;
const random = () => (randomState = (randomState * 48271) % 2147483647) / 2147483647;
const chooseRandom = (list) => list[Math.floor(random() * list.length)];
const createRandomBox = () => boxEdits.boxFromCorners([random(), random()], [random(), random()]);

// "up", "down", or "lossy", in which the server handles the request and the response is lost.
let networkState = "up";
const { fetch: realFetch, setTimeout: realSetTimeout } = globalThis;
globalThis.fetch = async (path, { headers, ...options }) => {
  if (networkState === "down") throw new TypeError("no connection");
  const response = await realFetch(serverUrl + path, { ...options, headers: { ...headers, Authorization: `Bearer ${token}` } });
  if (networkState === "lossy") throw new TypeError("no response");
  return response;
};
// The debounced sync is disabled and the steps call it explicitly, so that a seed is reproducible.
globalThis.setTimeout = (callback, ...rest) => (callback.name === "syncOutcome" ? 0 : realSetTimeout(callback, ...rest));

class FakeStorage {
  getItem(key) { return this[key]; }
  setItem(key, value) { this[key] = value; }
  removeItem(key) { delete this[key]; }
}

const serializeSegment = ({ category, start, end, status, action, style, sound, label, regions }) => {
  const boxes = regions.map(({ keyframes }) => keyframes.map(({ time, box }) => [time, box]));
  return JSON.stringify([category, start, end, status, action, style, sound, label, boxes]);
};
const serializeAll = (segments) => segments.map(serializeSegment).sort();
const filterDecided = (segments) => segments.filter(({ status }) => status !== "detected");
const listUnsavedDecisions = ({ segments, changes }) => filterDecided(segments).filter(({ id }) => changes.some(({ base }) => base.id === id));
const isWithin = (inner, outer) => inner.category === outer.category && outer.start <= inner.start && inner.end <= outer.end;

const assertEqual = (actual, expected, message) => assert.deepEqual(serializeAll(actual), serializeAll(expected), message);

function assertIncluded(expected, segments, message) {
  for (const segment of serializeAll(expected)) assert(serializeAll(segments).includes(segment), `${message}: ${segment}`);
}

/** Return the page, network or revision error that `action` throws, or null. */
async function catchActionError(action) {
  try {
    await action();
    return null;
  } catch (error) {
    if (!(error instanceof ActionError) || ![null, 0, 412].includes(error.status)) throw error;
    return error;
  }
}

const guardEdit = (edit, options) => ({ draft, frame }) => {
  edits.checkSelection(draft, frame, options);
  edit(draft, frame);
};

const EDITS = {
  accept: guardEdit(edits.acceptSegment),
  dismiss: guardEdit((draft) =>
    (draft.segment.status === "manual" ? edits.removeSegment : edits.dismissSegment)(draft, chooseRandom([undefined, "combat_sport"]))),
  markIn: guardEdit((draft, { start }) => edits.setRange(draft, { start }), { isEdgeMove: true }),
  markOut: guardEdit((draft, { end }) => edits.setRange(draft, { end }), { isEdgeMove: true }),
  dragEdge: ({ draft }) => edits.setRange(draft, { [chooseRandom(["start", "end"])]: Math.round(random() * 250) / 10 }),
  setField: ({ draft }) => edits.setField(draft, ...chooseRandom([
    ["category", "weapons"], ["category", "violence"], ["action", "flag"], ["action", "cover"],
    ["style", "card"], ["style", "cut"], ["style", ""], ["sound", "mute"],
  ])),
  addSegment: ({ draft, frame }) => edits.addSegment(draft, frame.start),
  addBox: ({ draft, frame }) => boxEdits.addBox(draft, frame.start, createRandomBox()),
  moveBox: (window) => editBox(window, () => boxEdits.beginBoxEdit(window.draft, window.frame.start)(createRandomBox(), { isResize: random() < 0.5 })),
  removeBox: (window) => editBox(window, () => boxEdits.removeBox(window.draft)),
};

function editBox({ draft, frame }, edit) {
  const box = getBoxesAt(draft.segments, draft.report, frame.start)
    .find(({ segment, regionIndex }) => segment.id === draft.segmentId && regionIndex >= 0);
  if (!box) throw new ActionError("the selected segment has no box on this frame");
  draft.setSelection(box.segment.id, box.regionIndex);
  edit();
}

function navigateRandomly(window) {
  const { draft } = window;
  const seek = (time) => {
    const start = Math.min(Math.ceil(time * 10), 239) / 10;
    window.frame = { start, end: start + 0.1 };
    edits.markSelectionShown(draft, window.frame);
  };
  if (!draft.segment || random() < 0.5) draft.setSelection(chooseRandom(draft.sortedSegments)?.id ?? null);
  if (draft.segment && random() < 0.9) seek(draft.segment.start);
  if (!draft.segment || random() < 0.3) seek(random() * 24);
}

/** Guarantee 1, with up to three edits before the server responds. */
async function testEdits(window) {
  const { draft } = window;
  const before = draft.segments;
  const [targets, dismissals] = [new Set(), []];
  let editCount = 0;
  for (let remaining = chooseRandom([1, 1, 2, 3]); remaining--;) {
    navigateRandomly(window);
    const name = draft.segment ? chooseRandom([...Object.keys(EDITS), "dismiss", "dragEdge"]) : "addSegment";
    const { segment: target, segments } = draft;
    if (target?.status === "dismissed" && /mark|drag|setField/.test(name)) continue; // the page disables these
    if (await catchActionError(() => EDITS[name](window))) {
      assert.equal(draft.segments, segments, "a rejected edit changed the state");
      continue;
    }
    countEvent(name);
    editCount += 1;
    if (name === "addSegment" || (name === "addBox" && target.status !== "manual")) continue;
    targets.add(target.id);
    if (name !== "dismiss") continue;
    const isVisible = (segment) => rangesOverlap(segment, window.frame);
    assert(isVisible(target) || !segments.some(isVisible), "dismissed while another segment was on screen");
    dismissals.push(target.origin?.detection ?? target);
  }
  await draft.syncOutcome();
  for (const other of before.filter((segment) => !targets.has(segment.id))) {
    const isPreservedBy = (segment) =>
      other.status === "detected" ? segment.status === "detected" && isWithin(other, segment) : serializeSegment(segment) === serializeSegment(other);
    assert(draft.segments.some(isPreservedBy), `an unselected segment changed: ${serializeSegment(other)}`);
  }
  const isDismissed = ({ status }) => status === "dismissed";
  const intended = [...dismissals, ...before.filter(isDismissed)];
  for (const segment of draft.segments.filter(isDismissed)) {
    assert(intended.some((range) => isWithin(segment, range)), `unintended dismissal: ${serializeSegment(segment)}`);
  }
  if (random() < 0.25) await testUndoRedo(draft, editCount, before);
}

async function testUndoRedo(draft, editCount, before) {
  const after = draft.segments;
  for (const [method, expected] of [["undo", before], ["redo", after]]) {
    for (let remaining = editCount; remaining--;) draft[method]();
    await draft.syncOutcome();
    assertEqual(draft.segments, expected, method);
  }
}

/** Guarantee 1: a widened box contains the original box at all times. */
async function testWidening(window) {
  navigateRandomly(window);
  const { draft, frame: { start: editTime } } = window;
  await catchActionError(() => editBox(window, () => {
    const { region: originalRegion, segment } = draft;
    const [left, top, right, bottom] = getBoxAt(originalRegion, editTime);
    boxEdits.beginBoxEdit(draft, editTime)(boxEdits.boxFromCorners([left, top], [right + 0.2, bottom]), { isResize: true });
    for (let time = 0; time < 24; time += 0.05) {
      if (!containsTime(segment, time)) continue;
      const [before, after] = [getBoxAt(originalRegion, time), getBoxAt(draft.region, time)];
      assert(after.every((edge, i) => (i < 2 ? before[i] - edge : edge - before[i]) > -1e-3), "a widened box shrank");
      if (segment.status !== "manual" && right < 0.8) assert(after[2] > right + 0.199, "a keyframe was not widened");
    }
    countEvent("widen");
  }));
  await draft.syncOutcome();
}

async function testThreshold({ draft }) {
  const before = draft.segments;
  edits.setThreshold(draft, chooseRandom(["violence", "weapons"]), random());
  await draft.syncOutcome();
  assertEqual(filterDecided(draft.segments), filterDecided(before), "a threshold changed a review decision");
}

async function addSegmentConcurrently() {
  const { segments } = await fetchJson(reportPath);
  await sendRequest(reportPath, { method: "PUT", json: { segments: [...segments, { category: "manual", start: random(), end: 2 }] } });
}

/** Guarantees 2 and 3. */
async function testExport({ draft }) {
  await catchActionError(() => draft.syncOutcome());
  const [shown, unsaved] = [draft.segments, listUnsavedDecisions(draft)];
  const isReplaced = ({ origin }) => draft.changes.some(({ replaces }) => replaces === origin.digest);
  const remote = filterDecided((await fetchJson(reportPath)).segments).filter((segment) => !isReplaced(segment));
  networkState = chooseRandom(["up", "up", "up", "up", "down", "lossy"]);
  const error = await catchActionError(async () => {
    await draft.saveReport();
    if (networkState === "up" && random() < 0.2) await addSegmentConcurrently();
    await draft.sendWithRevision((revision) => sendRequest(`jobs/${jobId}/export/csv`, { query: { revision } }));
  });
  networkState = "up";
  countEvent(error ? `error ${error.status}` : "exported");
  const stored = (await fetchJson(reportPath)).segments;
  if (!error) assertEqual(stored, shown, "the export differs from the page");
  assertIncluded(unsaved, draft.segments, "lost from this window");
  assertIncluded(remote, stored, "lost from the report");
  if (error?.status === 412) assertIncluded(remote, draft.segments, "lost in the merge");
}

/** Guarantee 3, without running the old page's unload handlers. */
async function testReload(window) {
  const oldDraft = window.draft;
  const draft = (window.draft = await Draft.fromJob(jobId));
  restoreEdits(draft);
  draft.onchange = () => storeEdits(draft);
  await draft.syncOutcome();
  if (!oldDraft?.isDirty) return;
  countEvent("restored");
  assertIncluded(listUnsavedDecisions(oldDraft), draft.segments, "lost in a reload");
  for (const { base: { category } } of oldDraft.changes) {
    if (category) assert(draft.thresholds[category] <= oldDraft.thresholds[category], "a threshold was lost");
  }
  if (oldDraft.revision === draft.revision) assertEqual(draft.segments, oldDraft.segments, "a reload changed the segments");
}

const STEPS = [testEdits, testEdits, testEdits, testEdits, testWidening, testThreshold, testExport, testExport, testReload];

for (const seed of seeds) {
  randomState = seed * 7919;
  await sendRequest(reportPath, { method: "PUT", json: { segments: [], thresholds: { violence: 0.5, weapons: 0.5 } } });
  const windows = [0, 1].map(() => ({ storage: new FakeStorage(), frame: { start: 0, end: 0.1 } }));
  for (let index = 0; index < stepCount; index++) {
    const window = windows[Number(random() < 0.3)];
    globalThis.localStorage = window.storage;
    const runStep = window.draft ? chooseRandom(STEPS) : testReload;
    // These steps compare the segments before and after, so they start from the current report, as after a poll.
    if (![testExport, testReload].includes(runStep)) await catchActionError(() => window.draft.fetchOutputStatus());
    await runStep(window).catch((error) => {
      console.error(`seed ${seed}, step ${index}, ${runStep.name}`);
      throw error;
    });
  }
}
console.log(JSON.stringify(counts));
