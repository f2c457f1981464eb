// Frame-accurate playback of a job's video or image, and the view settings that blur and mute it.

import { buildUrl, fetchJson, sendRequest } from "./api.js";
import { $, clamp, sleep } from "./dom.js";
import { streamPreview } from "./preview-stream.js";
import { isStillImage } from "./regions.js";
import { FrameIndex } from "./timecode.js";

const [video, image] = [$("#frame video"), $("#frame img")];
const PLAYBACK_RATES = [0.25, 0.5, 1, 1.5, 2, 4];
const FRAME_INDEX_TIMEOUT_MS = 5000; // after this, stepping assumes a constant frame rate until the index loads
const VIEW_LABELS = { original: "Original", result: "Only what the report hides is blurred", blurred: "All blurred" };

export class Player {
  /** Called when the time or the view changes. */
  onchange = () => {};

  view = { reveal: false, result: false, grayscale: false, heatmap: true, audio: false };
  media = { kind: "video", duration: 1 };
  frameIndex = new FrameIndex(this.media);
  errorMessage = null;
  #jobId = null;
  #controller = new AbortController(); // aborted when the media is closed
  #frameIndexReady = Promise.resolve();
  #isStreaming = false;
  #frameCallbackId = 0;
  #seekTarget = 0; // stands in for `currentTime` until the metadata has loaded
  #presentedTime = null; // during playback, the time of the frame on screen

  constructor() {
    const onFrame = (_, { mediaTime }) => {
      if (!video.paused) this.#presentedTime = video.seeking ? null : mediaTime;
      this.onchange();
      this.#frameCallbackId = video.requestVideoFrameCallback(onFrame);
    };
    video.addEventListener("loadstart", () => {
      video.cancelVideoFrameCallback(this.#frameCallbackId);
      this.#frameCallbackId = video.requestVideoFrameCallback(onFrame);
    });
    video.addEventListener("loadedmetadata", () => {
      if (video.videoWidth) video.currentTime = this.#seekTarget;
      else this.#handleError(video);
    });
    video.addEventListener("pause", () => this.#alignPausedFrame()); // also for a media key
    for (const type of ["play", "pause", "ratechange", "seeked", "loadeddata", "canplay", "waiting", "load"]) {
      $("#frame").addEventListener(type, () => this.onchange(), true);
    }
    $("#frame").addEventListener("error", ({ target }) => this.#handleError(target), true);
  }

  /** Load the `media` of `jobId`. It starts blurred and muted, whatever the previous view was. */
  openMedia(jobId, media) {
    this.closeMedia();
    Object.assign(this, { media, frameIndex: new FrameIndex(media, isStillImage(media) ? [0] : []) });
    this.#jobId = jobId;
    document.body.classList.toggle("still", this.isStill);
    $("#stage").style.setProperty("--aspect", media.width / media.height);
    [video.hidden, image.hidden] = [this.isStill, !this.isStill];
    if (this.isStill) image.src = buildUrl(`jobs/${jobId}/preview`);
    else this.#runUntilClosed((signal) => this.#loadVideo(signal));
  }

  closeMedia() {
    this.#controller.abort();
    this.#controller = new AbortController();
    this.#jobId = this.#presentedTime = this.errorMessage = null;
    [this.#seekTarget, this.#isStreaming] = [0, false];
    image.removeAttribute("src");
    video.removeAttribute("src");
    video.load();
    this.updateView({ reveal: false, result: false, audio: false });
  }

  get isStill() { return isStillImage(this.media); }
  get isPlaying() { return !video.paused; }
  get playbackRate() { return video.playbackRate; }

  /** Whether the frame at `time` is decoded and on screen. */
  get isFrameReady() {
    return this.isStill ? image.complete && image.naturalWidth > 0 : video.readyState >= 2 && !video.seeking;
  }

  /** The start of the current frame, in seconds. */
  get time() { return this.isStill ? 0 : this.frameIndex.getStart(this.#presentedTime ?? this.#position); }

  get frameRange() { return { start: this.time, end: this.frameIndex.getEnd(this.time) }; }

  get #position() { return video.readyState ? video.currentTime : this.#seekTarget; }

  seek(time) {
    if (this.isStill) return;
    // The target is inside the frame, so that rounding cannot select an adjacent one.
    const [start, end] = [this.frameIndex.getStart(time), this.frameIndex.getEnd(time)];
    this.#seekTarget = start + Math.min((end - start) / 2, 0.02);
    if (video.readyState && Math.abs(this.#seekTarget - video.currentTime) > 1e-4) video.currentTime = this.#seekTarget;
    this.#presentedTime = null;
    this.onchange();
  }

  /** Seek to the first frame that starts in [`start`, `end`), or else to the frame at `start`. */
  seekToRange({ start, end }) {
    const nextStart = this.frameIndex.getEnd(start);
    this.seek(this.frameIndex.getStart(start) < start && nextStart < end ? nextStart : start);
  }

  async stepFrames(count) {
    this.pause();
    await this.#frameIndexReady;
    this.seek(this.frameIndex.getStart(this.#position, count));
  }

  skipSeconds(seconds) {
    this.pause();
    // A frame may last longer than `seconds`.
    this.seek(seconds > 0 ? Math.max(this.time + seconds, this.frameIndex.getEnd(this.time)) : this.time + seconds);
  }

  pause() {
    if (!this.isPlaying) return;
    video.pause();
    this.#alignPausedFrame();
  }

  togglePlayback() {
    if (this.isPlaying) this.pause();
    else video.play().catch(() => {}); // the error event reports the cause
  }

  stepPlaybackRate(direction) {
    const index = PLAYBACK_RATES.indexOf(this.playbackRate) + direction;
    video.playbackRate = PLAYBACK_RATES[clamp(index, 0, PLAYBACK_RATES.length - 1)];
  }

  updateView(changes) {
    const { reveal, result, grayscale, audio } = Object.assign(this.view, changes);
    const mode = reveal ? "original" : result ? "result" : "blurred";
    $("#frame").dataset.view = mode;
    $("#frame").classList.toggle("grayscale", grayscale);
    $("#view-label").textContent = VIEW_LABELS[mode];
    video.muted = !audio;
    this.onchange();
  }

  /** Seek to the frame on screen. The playback clock may be several frames ahead of it, and edits use the clock. */
  #alignPausedFrame() {
    if (video.ended) this.#presentedTime = null;
    else if (this.#jobId !== null && video.paused && !video.seeking) this.seek(this.time);
  }

  async #loadVideo(signal) {
    const path = `jobs/${this.#jobId}`;
    const playbackRequest = fetchJson(`${path}/playback`, { signal });
    const indexRequest = playbackRequest.then(() => fetchJson(`${path}/frames`, { signal })).then((times) => {
      if (!signal.aborted) this.frameIndex = new FrameIndex(this.media, times);
    }, () => {}); // the preview request reports an unreadable file
    this.#frameIndexReady = Promise.race([indexRequest, sleep(FRAME_INDEX_TIMEOUT_MS)]);
    const { direct } = await playbackRequest;
    if (signal.aborted) return;
    if (direct) video.src = buildUrl(`${path}/preview`);
    else await this.#startStream(signal);
  }

  #startStream(signal) {
    [this.#seekTarget, this.#isStreaming] = [this.#position, true];
    return streamPreview(video, { jobId: this.#jobId, duration: this.media.duration, getPosition: () => this.#position, signal });
  }

  #handleError(target) {
    if (this.#jobId === null) return;
    this.#runUntilClosed(async (signal) => {
      if (target === video && !this.#isStreaming) return this.#startStream(signal);
      if (target === image) await sendRequest(`jobs/${this.#jobId}/preview`); // throws with the server's message
      throw new Error("This browser cannot show the preview.");
    });
  }

  /** Call `task(signal)`, and show its error unless the media has been closed. */
  async #runUntilClosed(task) {
    const { signal } = this.#controller;
    try {
      await task(signal);
    } catch (error) {
      if (signal.aborted) return;
      this.errorMessage = error.message;
      this.onchange();
    }
  }
}
