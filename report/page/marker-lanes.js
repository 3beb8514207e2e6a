// The rows of the timeline that show a thread's markers.

import { LANE_HEIGHT } from "./activity.js";
import { cutEnd, drawLabel, markerColour, themeColour } from "./paint.js";
import { pickMarker } from "./sheets.js";
import { formatDuration } from "./units.js";
/** @import { TimeScale } from "./activity.js" */
/** @import { ProfileReport } from "./data.d.ts" */
/** @import { Lane } from "./lanes.js" */

/** Markers that are nested deeper than this are only in the table. */
const MOST_MARKER_LANES = 4;

/**
 * By thread, then by depth of nesting: the indexes of the markers, in order of start.
 * @param {ProfileReport} report
 */
export function nestMarkers({ markers, threads }) {
  /** @type {number[][][]} */
  const byThread = threads.map(() => []);
  markers.start.forEach((start, marker) => {
    const levels = byThread[markers.thread[marker]];
    const hasEnded = (/** @type {number} */ other) => markers.start[other] + markers.duration[other] <= start;
    const level = levels.find((others) => hasEnded(others[others.length - 1]));
    if (level) level.push(marker);
    else if (levels.length < MOST_MARKER_LANES) levels.push([marker]);
  });
  return byThread;
}

/**
 * @param {ProfileReport} report
 * @param {number[]} level Markers that do not overlap, in order of start.
 * @param {TimeScale} scale
 * @returns {Lane}
 */
export function markerLane(report, level, scale) {
  const { names, name, start, duration } = report.markers;
  const draw = (/** @type {CanvasRenderingContext2D} */ pen) => {
    const ink = themeColour("text");
    let drawnUntil = 0;
    for (const marker of level) {
      const x = Math.max(scale.xOf(start[marker]), drawnUntil);
      const end = Math.min(scale.xOf(start[marker] + duration[marker]), scale.width);
      if (end < x) continue;
      const width = Math.max(end - x - 1, 1);
      pen.fillStyle = markerColour(names[name[marker]]);
      pen.fillRect(x, 2, width, LANE_HEIGHT - 4);
      pen.fillStyle = ink;
      drawLabel(pen, names[name[marker]], { x, middle: LANE_HEIGHT / 2, width }, cutEnd);
      drawnUntil = x + width;
    }
  };
  const itemAt = (/** @type {number} */ time) => {
    const onePixel = scale.timeAt(1) - scale.start;
    const marker = level.find((index) => start[index] <= time && time <= start[index] + duration[index] + onePixel);
    if (marker === undefined) return null;
    return { lines: [names[name[marker]], formatDuration(duration[marker])], click: pickMarker(report, marker) };
  };
  return { title: "", detail: "markers", cost: "", tids: () => [], draw, itemAt };
}
