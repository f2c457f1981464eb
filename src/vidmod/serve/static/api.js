// The HTTP client: requests, uploads and downloads.

import { createElement, createId } from "./dom.js";
import { ActionError, runWithProgress } from "./notifications.js";

const PROGRESS_POLL_MS = 400;
const NETWORK_ERROR = "vidmod does not respond. Your edits stay in this browser until it does.";

/** `user` is the URL-encoded name of the page's user, and `renew()` resolves when they have signed in. */
export const authentication = { user: null, renew: null };

/** The server refuses a request with this header if another tab has signed in as someone else. */
export const getUserHeader = () => ({ "Vidmod-User": authentication.user });

/** Return the API URL of `path`, omitting the empty values of `query`. */
export function buildUrl(path, query = {}) {
  const params = new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== ""));
  return params.size ? `v1/${path}?${params}` : `v1/${path}`;
}

/** Fetch `path` with a `json` body and a `query`, and return the response or throw an ActionError. */
export async function sendRequest(path, { json, query, ...options } = {}) {
  const headers = { ...options.headers, ...getUserHeader(), ...(json && { "Content-Type": "application/json" }) };
  return sendAuthenticated(() => fetch(buildUrl(path, query), { ...options, headers, body: JSON.stringify(json) }));
}

export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

/** Submit `file` as a job. This uses XMLHttpRequest, because `fetch` does not report upload progress. */
export function uploadFile(file, onProgress) {
  return sendAuthenticated(() => new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", buildUrl("jobs", { name: file.name }));
    for (const header of Object.entries({ ...getUserHeader(), "Content-Type": "application/octet-stream" })) request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || 1));
    request.onload = () => resolve(new Response(request.response, { status: request.status }));
    request.onerror = () => reject(new ActionError("it could not be read or sent", 0));
    request.send(file);
  }));
}

/** Download `path` with a progress bar, and return the headers. Fetching it first keeps an error body from being saved. */
export function downloadFile(title, path, query) {
  const ticket = createId();
  return runWithProgress(title, async (onProgress) => {
    const pollProgress = () => fetchJson(`progress/${ticket}`).then(({ progress }) => onProgress(progress), () => {});
    const timer = setInterval(pollProgress, PROGRESS_POLL_MS);
    try {
      const response = await sendRequest(path, { query: { ...query, ticket } });
      const [, encodedName, plainName] = response.headers
        .get("Content-Disposition")
        .match(/filename\*=utf-8''(.+)|filename="(.+)"/);
      const href = URL.createObjectURL(await response.blob());
      createElement("a", { href, download: plainName ?? decodeURIComponent(encodedName) }).click();
      URL.revokeObjectURL(href);
      return response.headers;
    } finally {
      clearInterval(timer);
    }
  });
}

/** Call `send`. After a 401 response, wait for the user to sign in and call it again. */
async function sendAuthenticated(send) {
  for (;;) {
    try {
      return await checkResponse(send());
    } catch (error) {
      if (error.status !== 401) throw error;
    }
    await authentication.renew();
  }
}

/** Return the successful response of the promise `request`, or throw an ActionError that has its `headers`. */
export async function checkResponse(request) {
  const response = await request.catch((error) => {
    throw error instanceof ActionError ? error : new ActionError(NETWORK_ERROR, 0);
  });
  if (response.ok) return response;
  const { status, headers } = response;
  const { detail } = await response.json().catch(() => ({}));
  if (!detail && [502, 503, 504].includes(status)) throw new ActionError(NETWORK_ERROR, 0); // from a proxy
  throw Object.assign(new ActionError(detail ?? `error ${status}`, status), { headers });
}
