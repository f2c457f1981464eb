// Prints the page's boxes and timecodes for the input on stdin, to compare with the Python implementation.

import { readFileSync } from "node:fs";
import { getMaskLayers } from "./masks.js";
import { getBoxesAt } from "./regions.js";
import { formatTime, parseTime } from "./timecode.js";

const { reports, times, texts } = JSON.parse(readFileSync(0));
const summarizeBox = (entry, media) => {
  const { segment: { style, sound }, box, polygons } = entry;
  return { style, sound, box, polygons, layers: getMaskLayers(entry, media) };
};

console.log(JSON.stringify({
  boxes: reports.map((report) => times.map((time) => getBoxesAt(report.segments, report, time).map((entry) => summarizeBox(entry, report.media)))),
  parsed: texts.map(parseTime),
  formatted: times.map((time) => formatTime(time * 599.9999, 3)),
}));
