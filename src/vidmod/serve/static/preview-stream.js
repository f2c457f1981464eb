// Plays a format that the browser does not support, from chunks that the server transcodes on demand.

import { sendRequest } from "./api.js";
import { clamp, sleep, waitForEvent } from "./dom.js";
import { ActionError } from "./notifications.js";

const MIME_TYPE = 'video/mp4; codecs="avc1.64001f,mp4a.40.2"';
const MAX_CHUNK_SECONDS = 10;
const PREFETCH_SECONDS = 15;
const EVICTION_DISTANCE_SECONDS = 90;
const RETRY_INTERVAL_MS = 2000;

/** Append chunks of `jobId` to `video` around `getPosition()` until `signal` aborts. Chunks span whole seconds. */
export async function streamPreview(video, { jobId, duration, getPosition, signal }) {
  if (!globalThis.MediaSource?.isTypeSupported(MIME_TYPE)) throw new ActionError("This browser cannot play H.264.");
  const source = new MediaSource();
  video.src = URL.createObjectURL(source);
  await waitForEvent(source, "sourceopen");
  URL.revokeObjectURL(video.src);
  source.duration = duration;
  const buffer = source.addSourceBuffer(MIME_TYPE);
  const secondCount = Math.max(Math.floor(duration), 1);
  const chunks = new Set();
  const isLoaded = (second) => [...chunks].some(({ start, end }) => start <= second && second < end);
  const toEndTime = (end) => (end < secondCount ? end : undefined); // the last chunk extends to the end of the file
  const isBuffered = (time) =>
    Array.from(video.buffered, (_, i) => video.buffered.start(i) <= time && time < video.buffered.end(i)).includes(true);
  // Under memory pressure, a browser evicts played data without firing an event.
  video.addEventListener("seeking", () => {
    for (const chunk of chunks) if (!isBuffered(chunk.start + 0.5)) chunks.delete(chunk);
  }, { signal });

  while (!signal.aborted) {
    const position = clamp(Math.floor(getPosition()), 0, secondCount - 1);
    let start = position;
    while (isLoaded(start)) start += 1;
    if (start >= secondCount || start > position + PREFETCH_SECONDS) {
      await waitForEvent(video, "timeupdate", "seeking", "emptied");
      continue;
    }
    // A chunk is no longer than the data buffered before it, so the first is short and arrives quickly.
    let end = start + 1;
    while (end < secondCount && end - start < Math.min(start - position, MAX_CHUNK_SECONDS) && !isLoaded(end)) end += 1;
    const bytes = await fetchChunk(jobId, { start, end: toEndTime(end) }, signal);
    if (signal.aborted) return;
    buffer.appendBuffer(bytes);
    await waitForEvent(buffer, "updateend");
    chunks.add({ start, end });
    for (const chunk of chunks) {
      if (Math.abs(chunk.start - position) < EVICTION_DISTANCE_SECONDS) continue;
      buffer.remove(chunk.start, toEndTime(chunk.end) ?? Infinity);
      await waitForEvent(buffer, "updateend");
      chunks.delete(chunk);
    }
    if (isLoaded(secondCount - 1) && source.readyState === "open") source.endOfStream();
  }
}

/** Network errors are retried, because the server may be restarting. */
async function fetchChunk(jobId, query, signal) {
  while (!signal.aborted) {
    try {
      return await (await sendRequest(`jobs/${jobId}/preview/piece`, { query })).arrayBuffer();
    } catch (error) {
      if (error.status) throw error;
      await sleep(RETRY_INTERVAL_MS);
    }
  }
}
