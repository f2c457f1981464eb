// The side panel: the segment list, the selected segment's fields, and the threshold sliders.

import { buildUrl } from "./api.js";
import { $, createElement, drawList, formatName, needsRedraw } from "./dom.js";
import { ActionError, runAction } from "./notifications.js";
import { getBoxAt, getDisplayStatus, hidesFullFrame, isAudioOnly, isExposed, isRedacted, isSilhouette, rangesOverlap, resolveSettings } from "./regions.js";
import { setField, setRange, setThreshold } from "./segment-edits.js";
import { formatTime, parseTime } from "./timecode.js";
import { getSeriesColor } from "./timeline.js";

const STATUS_LABELS = { detected: "to decide", accepted: "accepted", dismissed: "dismissed", manual: "added" };
const fieldset = $("#fields");

let pendingInput = { inputs: new Set() }; // uncommitted text fields, with the draft and selection they belong to

export function drawInspector(app) {
  const { draft, player } = app;
  const tracks = new Map(draft.report.traces.flatMap(({ ranges }) => ranges ?? []).map((range) => [range.track, range]));
  drawList($("#segments"), draft.sortedSegments.map((segment) => {
    const { id, category, start, end, score, status, label, by, regions } = segment;
    const decision = [STATUS_LABELS[status], label && `as ${formatName(label)}`, by && by !== app.session.name && `by ${by}`];
    const details = [
      !player.isStill && `${formatTime(start)} – ${formatTime(end)}`,
      decision.filter(Boolean).join(" "),
      describeMatches(segment, draft.report) || (isAudioOnly(segment, draft.report) && "sound only"),
      isExposed(segment, draft.report) ? "not hidden" : isTrimmed(segment) && "trimmed",
      describeLostTargets(regions),
    ];
    return {
      key: id,
      title: formatName(category),
      detail: details.filter(Boolean).join(" · "),
      score: status === "manual" ? null : score,
      status: getDisplayStatus(segment, draft.report),
      isCurrent: id === draft.segmentId,
      onclick: () => app.goToSegment(id),
      ...(segment.track && describeTrack(draft, segment, tracks.get(segment.track))),
    };
  }));
  const borderlineCount = draft.borderlineSegments.length;
  $("#next-borderline").hidden = !borderlineCount;
  $("#next-borderline").firstChild.data = borderlineCount === 1 ? "1 doubt" : `${borderlineCount} doubts`;
  $("#selection").hidden = !draft.segment;
  if (pendingInput.selection !== draft.selection) discardPendingInput();
  if (draft.segment) {
    drawFields(app);
    drawSelectionButtons(draft);
  }
  drawThresholds(app);
  drawEarlierReview(app);
}

/** Return the thumbnail of a face's `segment`, and the button that shows or hides it. A rescan may have lost its `track`. */
function describeTrack(draft, { id, status }, track) {
  const isDismissed = status === "dismissed";
  const query = track && new URLSearchParams([["time", track.peak_time], ...getBoxAt(track.regions[0], track.peak_time).map((edge) => ["box", edge])]);
  return {
    thumbnailUrl: track ? `${buildUrl(`jobs/${draft.jobId}/preview/crop`)}?${query}` : null,
    toggle: {
      textContent: isDismissed ? "Hide" : "Show",
      title: isDismissed ? "Hide this person again" : "Leave this person visible",
      // The second click of a double click would reverse the first.
      onclick: ({ detail: clickCount }) => clickCount > 1 || draft.applyOperation({ op: isDismissed ? "accept" : "dismiss", id }),
    },
  };
}

function drawEarlierReview({ earlierReview, job }) {
  $("#earlier-review").hidden = !earlierReview || Boolean(job.reviewed);
  if (!earlierReview) return;
  const { id, name, reviewed, decision } = earlierReview;
  $("#earlier-review p").textContent = `The same file was reviewed on ${new Date(reviewed).toLocaleDateString()} as ${name}. Decision: ${decision}.`;
  $("#earlier-review a").href = `#job=${id}`;
}

const isTrimmed = ({ status, start, end, origin }) =>
  status === "accepted" && (origin?.detection?.start < start || end < origin?.detection?.end);

/** Return the quoted entries of the word list that match in `segment`. */
function describeMatches(segment, { traces }) {
  const ranges = traces.find(({ category }) => category === segment.category)?.ranges ?? [];
  const labels = ranges.filter((range) => range.label && rangesOverlap(range, segment)).map(({ label }) => `“${label}”`);
  return [...new Set(labels)].join(", ");
}

function describeLostTargets(regions) {
  const ranges = regions.flatMap(({ lost }) => lost ?? []).map((range) => range.map((time) => formatTime(time)).join(" – "));
  return ranges.length ? `target lost ${ranges.join(", ")}` : "";
}

function drawSelectionButtons(draft) {
  const isManual = draft.segment.status === "manual";
  $("#dismiss").firstChild.data = isManual ? "Remove" : "Dismiss";
  const isVisible = { detection: !isManual && !draft.region, segment: !draft.region, box: draft.region };
  for (const button of document.querySelectorAll("#selection [data-for]")) button.hidden = !isVisible[button.dataset.for];
  $("#hint").textContent = getHint(draft);
}

function getHint({ segment, region, report }) {
  if (!isRedacted(segment)) return "This segment hides nothing.";
  if (isAudioOnly(segment, report)) return "This segment leaves the picture visible. To hide it, add a box, or choose a card or a cut.";
  if (isSilhouette(region)) return "Moving or resizing this box adds a new one. The silhouette stays hidden.";
  if (region) return "Arrows move this box, and with Shift resize it. Esc deselects it.";
  if (hidesFullFrame(resolveSettings(segment, report))) return "The whole frame is hidden.";
  if (!segment.regions.length) return "With no box, the whole frame is hidden.";
  return "Drag on the frame to add a box. Drag a box by its tag.";
}

function drawThresholds(app) {
  const { thresholds } = app.draft;
  const categories = Object.keys(thresholds);
  $("#thresholds-section").hidden = !categories.length;
  if (needsRedraw($("#thresholds"), categories)) {
    $("#thresholds").replaceChildren(...categories.map((category, index) => createElement(
      "label",
      { style: { "accent-color": getSeriesColor(index) } },
      createElement("span", {}, formatName(category)),
      createElement("input", {
        type: "range", min: 0.01, max: 1, step: 0.01,
        oninput: ({ target }) => setThreshold(app.draft, category, target.valueAsNumber),
      }),
      createElement("output"),
    )));
  }
  categories.forEach((category, index) => {
    const [, slider, output] = $("#thresholds").children[index].children;
    slider.value = output.value = thresholds[category].toFixed(2);
  });
}

function drawFields({ draft: { segment, report }, session }) {
  const { category, style, sound, card_text: cardText } = fieldset.elements;
  const categories = [...new Set([...report.checked, ...session.categories, "manual", segment.category])];
  if (needsRedraw(category, categories)) {
    category.replaceChildren(...categories.map((name) => createElement("option", { value: name }, formatName(name))));
  }
  const defaults = resolveSettings({ ...segment, style: null, sound: null }, report);
  style.options[0].text = `${defaults.style ?? "blur"} (default)`;
  sound.options[0].text = `${defaults.sound ?? "keep"} (default)`;
  cardText.parentNode.hidden = resolveSettings(segment, report).style !== "card";
  for (const field of fieldset.elements) {
    const value = segment[field.name] ?? "";
    const text = typeof value === "number" ? formatTime(value, 3) : value;
    field.disabled = segment.status === "dismissed" && field.name !== "note";
    if (!pendingInput.inputs.has(field) && field.value !== text) field.value = text;
  }
}

/** Return whether `element` is a segment's field without uncommitted text. */
export const isCommittedField = (element) => fieldset.contains(element) && !pendingInput.inputs.has(element);

export function discardPendingInput() {
  for (const input of pendingInput.inputs) input.ariaInvalid = null;
  pendingInput = { inputs: new Set() };
}

/** Apply typed text to the segment that it was typed for. Invalid text stays in its field and throws, which blocks other edits. */
export function commitPendingInput() {
  const { inputs, draft, selection } = pendingInput;
  if (!inputs.size || draft.selection !== selection) return;
  const { card_text: cardText, note, ...edges } = Object.fromEntries([...inputs].map(({ name, value }) => [name, value]));
  for (const input of inputs) input.ariaInvalid = true;
  for (const [edge, text] of Object.entries(edges)) {
    edges[edge] = parseTime(text);
    if (edges[edge] === null) throw new ActionError(`"${text}" is not a time, such as 160 or 2:40. Esc restores the previous value.`);
  }
  if (Object.keys(edges).length) setRange(draft, edges);
  if (cardText !== undefined) setField(draft, "card_text", cardText);
  if (note !== undefined) setField(draft, "note", note.trim());
  discardPendingInput();
  draft.onchange();
}

export function bindFieldEvents(app) {
  fieldset.addEventListener("input", ({ target }) => {
    const { draft } = app;
    if (target.matches("input")) pendingInput = { inputs: pendingInput.inputs.add(target), draft, selection: draft.selection };
    else runAction(() => setField(draft, target.name, target.value));
  });
  fieldset.addEventListener("focusout", () => runAction(commitPendingInput));
  // pointerdown fires before focusout, and may select another segment.
  addEventListener("pointerdown", ({ target }) => fieldset.contains(target) || runAction(commitPendingInput), true);
}
