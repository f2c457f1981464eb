// Each user's unsaved edits in localStorage, where they survive a page reload and a server restart.
// A key is "vidmod-edits JOB WINDOW USER".

import { authentication } from "./api.js";
import { createId } from "./dom.js";
import { getTarget } from "./draft.js";

const KEY_PREFIX = "vidmod-edits";
const WINDOW_ID = createId(); // two windows may edit one job

// By draft. Restored entries stay under their own window's key, so that it can undo them, until this one edits.
const restoredEdits = new WeakMap();

const listKeys = (prefix, user = authentication.user) =>
  Object.keys(localStorage).filter((key) => key.startsWith(prefix) && (key.split(" ")[3] ?? null) === user);

const serializeEntry = (sha256, changes) => JSON.stringify({ format: 2, sha256, changes });

/** Return the ids of the jobs that have stored edits of this user, from any window. */
export const getStoredJobIds = () => new Set(listKeys(KEY_PREFIX).map((key) => key.split(" ")[1]));

/** Store the unsaved changes of `draft`, and return false if the storage quota is exceeded. */
export function storeEdits(draft) {
  const { jobId, report, changes } = draft;
  const json = serializeEntry(report.sha256, changes);
  const { restoredJson, entries = [] } = restoredEdits.get(draft) ?? {};
  if (restoredJson === json && changes.length) return true;
  for (const [key, entry] of entries) if (localStorage.getItem(key) === entry) localStorage.removeItem(key);
  restoredEdits.delete(draft);
  const key = `${KEY_PREFIX} ${jobId} ${WINDOW_ID} ${authentication.user}`;
  try {
    if (changes.length) localStorage.setItem(key, json);
    else localStorage.removeItem(key);
    return true;
  } catch (error) {
    if (error.name !== "QuotaExceededError") throw error;
    return false;
  }
}

/** Add every window's stored edits to the new `draft`, except those made for an input with another SHA-256. */
export function restoreEdits(draft) {
  const { jobId, report: { sha256 } } = draft;
  const entries = listKeys(`${KEY_PREFIX} ${jobId} `).map((key) => [key, localStorage.getItem(key)]);
  const changes = entries.map(([, json]) => JSON.parse(json)).filter((entry) => entry.sha256 === sha256).flatMap((entry) => entry.changes);
  draft.resetChanges([...Map.groupBy(changes, ({ base }) => getTarget(base)).values()].flatMap(mergeWindows));
  restoredEdits.set(draft, { entries, restoredJson: serializeEntry(sha256, draft.changes) });
  storeEdits(draft);
}

/** Return several windows' `changes` of one target: each different version of a segment, or the lowest threshold. */
function mergeWindows(changes) {
  const getThreshold = ({ base, operations }) => (operations.at(-1) ?? base).threshold;
  if (!changes[0].base.id) return changes.toSorted((a, b) => getThreshold(a) - getThreshold(b))[0];
  return [...new Map(changes.map((change) => [JSON.stringify(change), change])).values()].map(({ base, operations, replaces }, index) => {
    const id = index ? createId() : base.id;
    return { base: { ...base, id }, operations: operations.map((operation) => ({ ...operation, id })), replaces };
  });
}

export function deleteStoredEdits(jobId) {
  for (const key of listKeys(`${KEY_PREFIX} ${jobId} `)) localStorage.removeItem(key);
}

/** Convert the entries of format 1, which have whole segments and no user, and assign them to this user. */
export function migrateStoredEdits() {
  for (const key of listKeys(KEY_PREFIX, null)) {
    const { sha256, changes: { added, removed, thresholds } } = JSON.parse(localStorage.getItem(key));
    const changes = [
      ...added.map((segment) => ({ base: { op: "restore", id: createId(), segment } })),
      ...removed.map((version) => ({ base: { op: "restore", id: createId(), segment: null }, replaces: version.split(" ")[0] })),
      ...thresholds.map(({ category, from, to }) => ({ base: { op: "set_threshold", category, threshold: to }, replaces: from })),
    ];
    localStorage.setItem(`${key} ${authentication.user}`, serializeEntry(sha256, changes.map((change) => ({ ...change, operations: [] }))));
    localStorage.removeItem(key);
  }
}
