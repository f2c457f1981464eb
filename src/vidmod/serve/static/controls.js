// Binds keys and buttons to the command table.

import { createCommands } from "./commands.js";
import { $, createElement, isDragging } from "./dom.js";
import { commitPendingInput, discardPendingInput, isCommittedField } from "./inspector.js";
import { runAction, showToast } from "./notifications.js";

const OPEN_SELECTOR = CSS.supports("selector(:open)") ? ":open" : ":not(*)";
const KEY_NAMES = {
  " ": "Space", Escape: "Esc", Backspace: "Delete",
  ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓",
};

/** Return a keyboard event's name in the command table, such as "Ctrl+Shift+Z". Cmd counts as Ctrl. */
function getShortcut({ key, code, shiftKey, ctrlKey, metaKey, altKey }) {
  // A non-Latin letter maps to the letter on the same physical key of a Latin layout.
  const latinKey = /^(?!\p{Script=Latin})\p{L}$/u.test(key) && code.startsWith("Key") ? code.at(-1) : key;
  // A symbol has no modifier prefix, since layouts need Shift, AltGr or Option to type it.
  if (/^[^a-z ]$/i.test(latinKey) && !metaKey && (!ctrlKey || altKey)) return latinKey;
  const name = KEY_NAMES[latinKey] ?? (latinKey.length === 1 ? latinKey.toUpperCase() : latinKey);
  return [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && "Shift", name].filter(Boolean).join("+");
}

/** Return whether the focused `target` handles `shortcut`, so that no command runs. */
function isHandledByTarget(shortcut, target) {
  if (["Ctrl+S", "Ctrl+Enter"].includes(shortcut)) return false;
  if (["Ctrl+Z", "Ctrl+Shift+Z"].includes(shortcut)) return target.matches("input") && !target.matches('[type="range"]') && !isCommittedField(target);
  if (target.matches('[type="range"]')) return /[←→↑↓]|Home|End/.test(shortcut);
  return target.matches("input, select") || (target.matches("button") && shortcut === "Space");
}

/**
 * A closed menu changes its value on a letter or an arrow, and runs no command. After a choice from its list
 * it loses the focus, so the next shortcut works. The action menu decides whether a segment is hidden at
 * all, so it changes only through its list.
 */
function bindMenuEvents() {
  let typedMenu = null;
  addEventListener("pointerdown", () => (typedMenu = null));
  addEventListener("change", ({ target }) => target.matches("select") && target !== typedMenu && target.blur());
  addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (!key || !target.matches("select") || target.matches(OPEN_SELECTOR)) return;
    const shortcut = getShortcut(event);
    typedMenu = /^(Shift\+)?(.|Home|End|PageUp|PageDown)$/u.test(shortcut) ? target : null;
    if (typedMenu?.name !== "action") return;
    event.preventDefault();
    showToast("The Action menu has the focus. Space opens it, and Esc leaves it.");
  });
}

/** Add the event listeners, and return a function that updates the buttons' states. */
export function bindControls(app) {
  const groups = createCommands(app);
  const commands = Object.assign({}, ...Object.values(groups));
  const readOnlyCommands = new Set(Object.values({ ...groups.Player, ...groups.View }));
  const buttons = [...document.querySelectorAll("[data-command]")].map((button) => [button, commands[button.dataset.command]]);
  let held = null; // the command that is active while its `source`, a key code or "pointer", is down

  function runFirstEnabled(candidates, key, source) {
    runAction(() => {
      if (candidates.some((command) => !readOnlyCommands.has(command))) commitPendingInput();
      const command = candidates.find(({ isEnabled }) => isEnabled());
      if (command?.onRelease) held = { command, source };
      return command?.run(key);
    });
  }
  function releaseCommand(source) {
    if (!held || (source && source !== held.source)) return;
    held.command.onRelease();
    held = null;
  }

  bindMenuEvents();
  addEventListener("keydown", (event) => {
    if (!event.key || $("dialog[open], .locked")) return;
    const [shortcut, { target }] = [getShortcut(event), event];
    if (shortcut === "Esc") {
      discardPendingInput();
      app.onchange();
    }
    if (target.matches("input, select") && (shortcut === "Esc" || (shortcut === "Enter" && target.matches("input")))) {
      event.preventDefault();
      return target.blur();
    }
    const focusedCommand = commands[target.dataset?.command];
    const isHoldingButton = focusedCommand?.onRelease && ["Space", "Enter"].includes(shortcut);
    if (!isHoldingButton && isHandledByTarget(shortcut, target)) return;
    const candidates = isHoldingButton ? [focusedCommand] : Object.values(commands).filter(({ keys }) => keys.includes(shortcut));
    if (candidates.length) event.preventDefault();
    // Changing the selection during a drag would apply the drag to another segment.
    const isAllowed = (command) => (command.isRepeatable || !event.repeat) && (readOnlyCommands.has(command) || !isDragging());
    runFirstEnabled(candidates.filter(isAllowed), shortcut, event.code);
  });
  addEventListener("keyup", (event) => releaseCommand(event.code));
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => releaseCommand("pointer"));
  // keyup may go to another window, and the original must not stay revealed.
  addEventListener("blur", () => releaseCommand());
  // After a mouse click, Space must toggle playback, not activate the same button again.
  addEventListener("click", ({ detail: clickCount }) => clickCount && $("button:focus")?.blur());

  for (const [button, command] of buttons) {
    const key = command.keys.at(-1);
    if (command.onRelease) button.onpointerdown = () => runFirstEnabled([command], key, "pointer");
    // The first click of a double click may change the button, segment or job that the second would act on.
    else button.onclick = ({ detail: clickCount }) => (clickCount < 2 || command.isRepeatable) && runFirstEnabled([command], key);
    if (key) button.title = `${command.title} (${key})`;
    if (key.length === 1) button.append(createElement("kbd", { "aria-hidden": true }, key));
  }
  $("#shortcuts").append(...Object.entries(groups).map(createHelpSection));

  return () => {
    for (const [button, { isEnabled, isPressed, hideIfDisabled }] of buttons) {
      button[hideIfDisabled ? "hidden" : "disabled"] = !isEnabled();
      if (isPressed) button.ariaPressed = isPressed();
    }
  };
}

function createHelpSection([groupName, commands]) {
  const rows = Object.values(commands)
    .filter(({ title }) => title)
    .map(({ title, keys }) => {
      const label = keys.join(" ").replace(/(?<=Shift\+[←→↑↓].*) Shift\+/g, " "); // "Shift+← →", not "Shift+← Shift+→"
      return createElement("p", {}, title, createElement("kbd", {}, label));
    });
  return createElement("section", {}, createElement("h3", {}, groupName), ...rows);
}
