// Toasts, persistent alerts and progress bars.

import { $, createElement } from "./dom.js";

/** An expected failure. `status` is the HTTP status, 0 for a network error, or null if the page rejected the action. */
export class ActionError extends Error {
  constructor(message, status = null) {
    super(message);
    this.status = status;
  }
}

const TOAST_MS_PER_CHARACTER = 70;

let toastTimer;

export function showToast(message, { isError = false } = {}) {
  const toast = $("#toast");
  toast.textContent = message;
  toast.classList.toggle("error", isError);
  clearTimeout(toastTimer);
  const durationMs = Math.max(message.length * TOAST_MS_PER_CHARACTER, isError ? 9000 : 3500);
  toastTimer = setTimeout(() => toast.replaceChildren(), durationMs);
}

/** Call `action`, and show any error in a toast. An error other than an ActionError is rethrown. */
export async function runAction(action) {
  try {
    await action();
  } catch (error) {
    showToast(error.message, { isError: true });
    if (!(error instanceof ActionError)) throw error;
  }
}

/** Show `message` until the user closes it. */
export function showAlert(message) {
  const closeButton = createElement("button", { "aria-label": "Close", onclick: () => row.remove() }, "×");
  const row = createElement("li", { class: "error" }, createElement("span", {}, message), closeButton);
  $("#tasks").append(row);
}

/** Show a progress bar while `task(onProgress)` runs. `onProgress` takes a fraction, or null if it is unknown. */
export async function runWithProgress(title, task) {
  const bar = createElement("progress", { "aria-label": title });
  const row = createElement("li", {}, createElement("span", {}, title), bar);
  $("#tasks").append(row);
  try {
    return await task((fraction) => (fraction == null ? bar.removeAttribute("value") : (bar.value = fraction)));
  } finally {
    row.remove();
  }
}
