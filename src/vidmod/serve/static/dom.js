// DOM helpers. Text enters the document only as text nodes, never as HTML.

const DRAG_THRESHOLD_PIXELS = 4; // a shorter pointer movement is a click

let dragging = false;
let isLoadingThumbnails = false;

export const isDragging = () => dragging;

export const $ = (selector) => document.querySelector(selector);

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export const toPercent = (fraction) => `${fraction * 100}%`;

export const formatName = (name) => name.replaceAll("_", " ");

export const createId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Resolve when `target` fires an event of any of the `types`. */
export function waitForEvent(target, ...types) {
  const controller = new AbortController();
  return new Promise((resolve) => {
    for (const type of types) target.addEventListener(type, resolve, { signal: controller.signal });
  }).finally(() => controller.abort());
}

/** Create an element. `style` maps CSS properties to values, and `on*` attributes are event listeners. */
export function createElement(tag, { style = {}, ...attributes } = {}, ...children) {
  const node = ["path", "line"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** Record `data` on `node`, and return whether it differs from the last call's. A redraw loses hover and focus. */
export function needsRedraw(node, data) {
  const previous = node.drawnData;
  node.drawnData = JSON.stringify(data);
  return node.drawnData !== previous;
}

/**
 * Draw `items` as the `.item` buttons of `list`, preserving focus and scrolling to the current item.
 * An item's `toggle` has the properties of a second button in its row.
 */
export function drawList(list, items) {
  list.onscroll = loadThumbnails;
  setTimeout(loadThumbnails); // after the caller has made the list visible
  if (!needsRedraw(list, items)) return;
  const currentKey = items.find((item) => item.isCurrent)?.key;
  // Rows are reused, because a button that is replaced between pointerdown and pointerup gets no click.
  const rowsByKey = new Map([...list.children].map((row) => [row.firstChild.dataset.key, row]));
  const rows = items.map((item) => drawListItem(item, rowsByKey.get(item.key)));
  if (rows.length !== rowsByKey.size || rows.some((row, index) => row !== list.children[index])) {
    const focused = list.contains(document.activeElement) ? document.activeElement : null;
    list.replaceChildren(...rows);
    focused?.focus();
  }
  if (currentKey !== list.currentKey && list.scrollHeight > list.clientHeight) {
    list.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" });
  }
  list.currentKey = currentKey;
}

/** Load the thumbnails of the visible rows one at a time, so that they never delay the preview. */
async function loadThumbnails() {
  if (isLoadingThumbnails) return;
  isLoadingThumbnails = true;
  const isVisible = (element) => {
    const { top, bottom, left, right } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight && right > 0 && left < innerWidth;
  };
  for (let placeholder; (placeholder = document.querySelectorAll(".thumbnail[data-src]").values().find(isVisible));) {
    const image = createElement("img", { src: placeholder.dataset.src, alt: "" });
    delete placeholder.dataset.src;
    await waitForEvent(image, "load", "error");
    if (image.naturalWidth) placeholder.append(image);
  }
  isLoadingThumbnails = false;
}

function drawListItem({ key, title, detail, score, status, thumbnailUrl, toggle, isCurrent, onclick }, row) {
  const createLabels = () => ["title", "score", "secondary"].map((name) => createElement("bdi", { class: name }));
  row ??= createElement("li", {}, createElement("button", { class: "item", "data-key": key }, ...createLabels()));
  const button = Object.assign(row.firstChild, { onclick, ariaCurrent: isCurrent });
  button.dataset.status = status;
  if (thumbnailUrl !== button.thumbnailUrl) { // null for an empty placeholder
    button.thumbnailUrl = thumbnailUrl;
    button.querySelector(".thumbnail")?.remove();
    button.append(createElement("span", { class: "thumbnail", ...(thumbnailUrl && { "data-src": thumbnailUrl }) }));
  }
  [title, score?.toFixed(2) ?? "", detail].forEach((text, index) => (button.children[index].textContent = text));
  if (toggle) Object.assign(row.children[1] ?? row.appendChild(createElement("button", { class: "toggle" })), toggle);
  return row;
}

/**
 * Track the pointer from `downEvent`, and return its origin. Points are [x, y] fractions of `surface`,
 * and x is limited to the width of `viewport`, if there is one.
 * A movement over DRAG_THRESHOLD_PIXELS calls `onMove` and finally `onEnd`; a shorter one calls `onClick`.
 */
export function startDrag(downEvent, surface, { viewport, onMove, onEnd = () => {}, onClick = () => {} }) {
  const getPoint = ({ clientX, clientY }) => {
    const { left, top, width, height } = surface.getBoundingClientRect();
    const limits = viewport?.getBoundingClientRect() ?? { left: -Infinity, right: Infinity };
    return [(clamp(clientX, limits.left, limits.right) - left) / width, (clientY - top) / height];
  };
  const origin = getPoint(downEvent);
  const controller = new AbortController();
  const addListener = (type, listener) => surface.addEventListener(type, listener, { signal: controller.signal });
  let hasMoved = false;
  dragging = true;
  controller.signal.onabort = () => (dragging = false);
  surface.setPointerCapture(downEvent.pointerId);
  addListener("pointermove", (event) => {
    hasMoved ||= Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY) > DRAG_THRESHOLD_PIXELS;
    if (hasMoved) onMove(getPoint(event), origin, event);
  });
  addListener("pointerup", (event) => {
    controller.abort();
    if (hasMoved) onEnd(getPoint(event), origin);
    else onClick(origin);
  });
  for (const type of ["pointercancel", "lostpointercapture"]) addListener(type, () => controller.abort());
  return origin;
}
