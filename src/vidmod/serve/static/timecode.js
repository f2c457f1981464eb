// Formatting and parsing of timecodes, and the mapping from times to frames. All times are in seconds.

import { clamp } from "./dom.js";

export function formatTime(time, decimals = 2) {
  const rounded = Number(time.toFixed(decimals));
  const seconds = (rounded % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${seconds}` : `${minutes}:${seconds}`;
}

/** Parse `text` such as "62.5", "1:02.5" or "0:01:02.5" like `vidmod.utils.timecode`. Return null if it is invalid. */
export function parseTime(text) {
  const match = text.trim().match(/^(?:(?:(\d+):)?(\d+):)?(\d+\.?\d*|\.\d+)s?$/);
  const parts = match?.slice(1).filter(Boolean).map(Number);
  if (!parts || parts.slice(1).some((part) => part >= 60)) return null;
  return Number(parts.reduce((sum, part) => sum * 60 + part).toFixed(9));
}

/** Return the index of the last of `sortedTimes` that is at or before `time`, or 0 if there is none. */
export function findTimeIndex(sortedTimes, time) {
  let [low, high] = [0, sortedTimes.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (sortedTimes[middle] <= time) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** Frame start times, rounded down to milliseconds so that a segment that starts at one includes that frame. */
export class FrameIndex {
  /** If `times` is empty, a constant frame rate is assumed. */
  constructor({ duration, frame_rate: fps = 30 }, times = []) {
    const getUniformTimes = () => Array.from({ length: Math.max(Math.round(duration * fps), 1) }, (_, i) => i / fps);
    this.duration = duration;
    this.startTimes = (times.length ? times : getUniformTimes()).map((time) => Math.floor(time * 1000 + 1e-6) / 1000);
  }

  /** Return the start of the frame that is `offset` frames after the one at `time`. */
  getStart(time, offset = 0) {
    return this.startTimes[clamp(this.#findIndex(time) + offset, 0, this.startTimes.length - 1)];
  }

  getEnd(time) { return this.startTimes[this.#findIndex(time) + 1] ?? this.duration; }

  getNearestBoundary(time) {
    const [start, end] = [this.getStart(time), this.getEnd(time)];
    return time - start < end - time ? start : end;
  }

  #findIndex(time) { return findTimeIndex(this.startTimes, time + 1e-4); }
}
