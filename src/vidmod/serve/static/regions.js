// The regions that a report redacts at a given time. This mirrors `vidmod.report`.

export const FULL_FRAME = { shape: "box", keyframes: [{ time: 0, box: [0, 0, 1, 1] }] };

const EPSILON_SECONDS = 1e-3;
const WORD_CATEGORIES = ["speech", "subtitles"];
const MIN_VISIBLE_SECONDS = 0.5;
const ARC_SEGMENT_COUNT = 16; // per corner of an ellipse

/** An animation also has the kind "image", but is played and edited like a video. */
export const isStillImage = (media) => media.kind === "image" && media.duration === 1 && !media.frame_rate;

export const containsTime = (range, time) => range.start <= time && time < range.end;

export const rangesOverlap = (a, b) => a.start < b.end && b.start < a.end;

export const isRedacted = (segment) => segment.status !== "dismissed" && !["allow", "flag"].includes(segment.action);

export const hidesPixels = ({ style, keep_clear: box }) => ["card", "cut"].includes(style) || String(box) !== "0,0,1,1";

const isWordOnly = (segment) => WORD_CATEGORIES.includes(segment.category) && !hidesPixels(segment);

/** Return whether `segment` can change only the audio, because its `keep_clear` is the whole frame. */
export function isAudioOnly(segment, report) {
  return isRedacted(segment) && segment.action !== "reject" && !hidesPixels(resolveSettings(segment, report));
}

/** Return whether `segment` was found and not dismissed, but is visible in the output. */
export const isExposed = (segment, report) =>
  segment.status !== "dismissed" && (!isRedacted(segment) || (!WORD_CATEGORIES.includes(segment.category) && isAudioOnly(segment, report)));

/** Return the `data-status` value that sets the color of `segment`. */
export const getDisplayStatus = (segment, report) => (isExposed(segment, report) ? "exposed" : segment.status);

export const hidesFullFrame = ({ action, style }) => action !== "blur" || ["card", "cut"].includes(style);

const isActiveAt = (region, time) => (region.start ?? 0) <= time && time < (region.end ?? Infinity);

export const isSilhouette = (region) => region?.shape === "silhouette";

/** Return the layers of settings that apply to a segment of `category`, as `Report.get_defaults` does. */
function listDefaults(category, { treatment, rules, traces }) {
  const rule = rules[category];
  const isCustom = traces?.some((series) => series.category === category && !series.ranges);
  if (!WORD_CATEGORIES.includes(category) || isCustom) return [treatment, rule];
  const sound = rule?.sound ?? (category === "speech" ? "bleep" : "keep");
  const overrides = { pad: treatment?.pad, sound: [sound, treatment?.sound].includes("keep") ? undefined : treatment?.sound };
  const isUnchanged = rule && [rule.action, ...Object.keys(rule.tiers ?? {})].every((action) => ["allow", "flag"].includes(action));
  return [overrides, rule, { style: "blur", sound, keep_clear: isUnchanged ? [0, 0, 1, 1] : undefined }];
}

/** Return `segment` as it is rendered: with the report's default settings, and extended by `pad`. */
export function resolveSettings(segment, report) {
  const layers = [segment, ...listDefaults(segment.category, report)];
  const getSetting = (name) => layers.reduce((value, layer) => value ?? layer?.[name], undefined);
  const [secondsBefore, secondsAfter] = getSetting("pad") ?? [0, 0];
  const range = { start: Math.max(segment.start - secondsBefore, 0), end: segment.end + secondsAfter };
  const settings = ["style", "sound", "card_text", "margin", "keep_clear"].map((name) => [name, getSetting(name)]);
  return { ...segment, ...range, ...Object.fromEntries(settings) };
}

/** Extend the full-frame `redactions`, in place, over the short gaps between them that overlap no `dismissed` segment. */
function joinShortGaps(redactions, dismissed) {
  const isCut = ({ style }) => style === "cut";
  for (const isJoinable of [isCut, (segment) => !isWordOnly(segment) && (hidesFullFrame(segment) || !segment.regions.length)]) {
    let [before, ...laterSegments] = redactions.filter(isJoinable).sort((a, b) => a.start - b.start);
    for (const after of laterSegments) {
      const gap = { start: before.end, end: after.start };
      const isShort = gap.start < gap.end && gap.end - gap.start < MIN_VISIBLE_SECONDS;
      const isManual = before.status === "manual" && after.status === "manual";
      if (isShort && !isManual && !dismissed.some((segment) => rangesOverlap(segment, gap))) {
        if (isCut(before) && !isCut(after)) after.start = gap.start;
        else before.end = gap.end;
      }
      if (after.end > before.end) before = after;
    }
  }
}

/** Return the redacted `segments`, resolved, and their extensions over unreadable ranges. */
export function getRedactions(segments, report) {
  const redactions = segments.map((segment) => resolveSettings(segment, report)).filter(isRedacted);
  joinShortGaps(redactions, segments.filter(({ status }) => status === "dismissed"));
  const { lost = [], suspect = [], duration, frame_rate: frameRate } = report.media ?? {};
  for (const { start, end, source } of [...lost, ...suspect].sort((a, b) => a.start - b.start)) {
    if (start >= Math.min(end, duration)) continue;
    const [first, last] = source ?? [0, end + 1 / (frameRate || 1)];
    const sourceRange = { start: first + EPSILON_SECONDS, end: last - EPSILON_SECONDS };
    const sources = new Map(redactions.filter((segment) => !isWordOnly(segment) && rangesOverlap(segment, sourceRange))
      .map((segment) => [JSON.stringify([segment.category, segment.style, segment.card_text]), segment]));
    for (const segment of sources.values()) {
      if (!segment.regions.length && !segment.keep_clear && segment.start <= start && end <= segment.end) continue;
      const settings = { style: segment.style === "cut" ? "fill" : segment.style, sound: undefined, keep_clear: undefined };
      redactions.push({ ...segment, ...settings, start, end, action: "cover", regions: [], isUnreadable: true });
    }
  }
  return redactions;
}

function getRegionsAt(segment, time) {
  if (!containsTime(segment, time)) return [];
  const activeRegions = segment.regions.filter((region) => isActiveAt(region, time));
  return activeRegions.length && !hidesFullFrame(segment) ? activeRegions : [FULL_FRAME];
}

/** Return the array `getValues(keyframe)`, linearly interpolated at `time`. */
function interpolateKeyframes({ keyframes }, time, getValues) {
  const index = keyframes.findIndex((keyframe) => keyframe.time > time);
  if (index <= 0) return getValues(keyframes.at(index));
  const [before, after] = keyframes.slice(index - 1);
  const [weight, endValues] = [(time - before.time) / (after.time - before.time), getValues(after)];
  return getValues(before).map((value, i) => value + (endValues[i] - value) * weight);
}

/** A silhouette is not interpolated: each keyframe applies until the next. */
const findHeldKeyframe = ({ keyframes }, time) => keyframes.findLast((keyframe) => keyframe.time <= time) ?? keyframes[0];

export const getBoxAt = (region, time) =>
  isSilhouette(region) ? findHeldKeyframe(region, time).box : interpolateKeyframes(region, time, ({ box }) => box);

/** Return the polygons of a stored `outline`, in fractions of its box. */
const decodeOutline = (outline) =>
  (outline.match(/\S+/g) ?? []).map(atob).map((bytes) =>
    Array.from({ length: bytes.length / 2 }, (_, index) => [0, 1].map((axis) => bytes.charCodeAt(2 * index + axis) / 255)));

export const getRadiiAt = (region, time) => interpolateKeyframes(region, time, ({ radii }) => radii ?? [0.5, 0.5, 0.5, 0.5]);

/** Return the outline of a unit box whose corners are rounded with `radii`, clockwise from the top left. */
const traceEllipse = (radii) =>
  [[0, 0], [1, 0], [1, 1], [0, 1]].flatMap((corner, index) =>
    Array.from({ length: ARC_SEGMENT_COUNT + 1 }, (_, step) => {
      const angle = ((index + 2 + step / ARC_SEGMENT_COUNT) * Math.PI) / 2;
      return [Math.cos, Math.sin].map((wave, axis) => corner[axis] + radii[index] * (wave(angle) + 1 - 2 * corner[axis]));
    }));

/** Return the polygons of `region` in fractions of its box, or undefined if it fills the box. */
function getPolygonsAt(region, time) {
  const outline = isSilhouette(region) ? findHeldKeyframe(region, time).outline : undefined;
  if (outline != null) return decodeOutline(outline);
  if (region.shape === "polygon") return [region.outline];
  if (region.shape === "ellipse") return [traceEllipse(getRadiiAt(region, time))];
  const [left, top, right, bottom] = getBoxAt(region, time);
  const heldRegion = isSilhouette(region) ? { keyframes: [findHeldKeyframe(region, time)] } : region;
  const getCornerCuts = (axis, length) =>
    interpolateKeyframes(heldRegion, time, ({ box, corners }) =>
      (corners ?? [0, 0, 0, 0]).map((cut) => (cut * (box[axis + 2] - box[axis])) / length));
  const [x, y] = [getCornerCuts(0, right - left), getCornerCuts(1, bottom - top)];
  if (!x.some(Boolean)) return undefined;
  return [[[0, y[0]], [x[0], 0], [1 - x[1], 0], [1, y[1]], [1, 1 - y[2]], [1 - x[2], 1], [x[3], 1], [0, 1 - y[3]]]];
}

/**
 * Return every redacted box at `time`, with its segment, its region, and its `polygons` in fractions
 * of the frame. FULL_FRAME has `regionIndex` -1.
 */
export const getBoxesAt = (segments, report, time) =>
  getRedactions(segments, report).flatMap((segment) =>
    getRegionsAt(segment, time).map((region) => {
      const box = getBoxAt(region, time);
      const mapToFrame = (point) => point.map((value, axis) => box[axis] + value * (box[axis + 2] - box[axis]));
      const polygons = getPolygonsAt(region, time)?.map((polygon) => polygon.map(mapToFrame));
      return { segment, region, regionIndex: segment.regions.indexOf(region), box, polygons };
    }));
