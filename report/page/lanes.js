// The rows of the timeline: one for each thread, or one for each process.

import { Activity, LANE_HEIGHT, tallestBar } from "./activity.js";
import { matcherOf } from "./costs.js";
import { markerLane, nestMarkers } from "./marker-lanes.js";
import { cutEnd, drawLabel, themeColour } from "./paint.js";
import { formatAmount, formatCount, formatDuration } from "./units.js";
/** @import { TimeScale } from "./activity.js" */
/** @import { Measure, Process, ProfileReport, Series } from "./data.d.ts" */
/** @import { State, TimeRange } from "./state.js" */

/**
 * @typedef {object} Lane
 * @property {string} title
 * @property {string} detail Shown after the title, more faintly.
 * @property {string} cost
 * @property {number} [depth] How far its title is indented.
 * @property {() => number[]} tids The threads that a click on its title picks.
 * @property {(pen: CanvasRenderingContext2D, isSelected: Uint8Array | null) => void} draw
 * @property {(time: number) => { lines: string[], click?: Partial<State> } | null} [itemAt] What is drawn at a time.
 */

/** @typedef {{ together: Lane, each: Lane[] }} Lanes The lane of all that is listed, and the list. */

/** @param {Series[]} allSeries */
function periodOf(allSeries) {
  let sum = 0;
  for (const { period } of allSeries) {
    for (let entry = 0; entry < period.length; entry++) sum += period[entry];
  }
  return sum;
}

/**
 * The threads, each with its own among the series.
 * @param {ProfileReport} report
 * @param {Series[]} allSeries
 */
function threadsWithSeries(report, allSeries) {
  const threads = report.threads.map((thread, index) => ({ thread, index, series: /** @type {Series[]} */ ([]) }));
  for (const series of allSeries) threads[series.thread].series.push(series);
  return threads;
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {TimeRange} life
 * @param {TimeScale} scale
 * @param {string} colour
 */
function drawLife(pen, { start, end }, scale, colour) {
  pen.fillStyle = themeColour(colour);
  pen.fillRect(scale.xOf(start), 2, Math.max(scale.xOf(end) - scale.xOf(start), 1), LANE_HEIGHT - 3);
}

/**
 * @param {object} parts
 * @param {number} parts.count How many threads or processes are listed.
 * @param {Series[]} parts.series
 * @param {(() => number[]) | null} parts.matching The threads that a search has found, if there is a search.
 * @param {Measure} measure
 * @param {TimeScale} scale
 * @returns {Lane}
 */
function laneOfAll({ count, series, matching }, measure, scale) {
  const activity = new Activity(series, scale);
  return {
    title: matching ? "Matching" : "All",
    detail: formatCount(count),
    cost: formatAmount(periodOf(series), measure),
    tids: matching ?? (() => []),
    draw: (pen, isSelected) => activity.draw(pen, isSelected),
  };
}

/**
 * The threads that the search matches, the busiest first, each followed by its markers.
 * @param {ProfileReport} report
 * @param {Measure} measure
 * @param {Series[]} allSeries
 * @param {string} search
 * @param {TimeScale} scale
 * @returns {Lanes}
 */
export function threadLanes(report, measure, allSeries, search, scale) {
  const matches = matcherOf(search);
  const listed = threadsWithSeries(report, allSeries)
    .filter(({ thread }) => matches(`${thread.name} ${thread.tid}`))
    .map((row) => ({
      ...row,
      running: periodOf(row.series.filter((series) => !series.isBlocked)),
      blocked: periodOf(row.series.filter((series) => series.isBlocked)),
    }))
    .sort((a, b) => b.running - a.running || b.blocked - a.blocked);

  // All threads are drawn to one scale. A sample can straddle two bars, but a thread cannot use more time than passes.
  const tallest = tallestBar(
    listed.map((row) => row.series),
    scale,
  );
  const full = measure.unit === "nanoseconds" ? Math.min(tallest, scale.stepsPerBar * scale.interval) : tallest;
  const markers = nestMarkers(report);
  const each = listed.flatMap(({ thread, index, series, running, blocked }) => {
    const activity = new Activity(series, scale);
    /** @type {Lane} */
    const lane = {
      title: thread.name,
      detail: String(thread.tid),
      cost: formatAmount(running + blocked, measure),
      tids: () => [thread.tid],
      draw: (pen, isSelected) => {
        drawLife(pen, thread, scale, "alive");
        activity.draw(pen, isSelected, full);
      },
    };
    return [lane, ...markers[index].map((level) => markerLane(report, level, scale))];
  });
  const series = listed.flatMap((row) => row.series);
  const matching = search ? () => listed.map(({ thread }) => thread.tid) : null;
  return { together: laneOfAll({ count: listed.length, series, matching }, measure, scale), each };
}

/**
 * @param {Process} process
 * @param {string} cost
 */
function describeProcess({ label, start, end, exit, criticalTime }, cost) {
  const lines = [label, `Lived for ${formatDuration(end - start)}. Exit: ${exit}.`, cost];
  if (criticalTime !== null) lines.push(`On the critical chain, ${formatDuration(criticalTime)} without a child`);
  return lines;
}

/**
 * Writes a process's command on whichever side of its life has more room, or else over it.
 * @param {CanvasRenderingContext2D} pen
 * @param {Process} process
 * @param {TimeScale} scale
 */
function drawCommand(pen, process, scale) {
  const [start, end] = [process.start, process.end].map((time) => Math.min(Math.max(scale.xOf(time), 0), scale.width));
  const width = Math.min(pen.measureText(process.label).width + 10, scale.width);
  let x = Math.min(start, scale.width - width);
  if (end + width <= scale.width) x = end;
  else if (width <= start) x = start - width;
  pen.fillStyle = themeColour("text");
  drawLabel(pen, process.label, { x, middle: LANE_HEIGHT / 2, width }, cutEnd);
}

/**
 * The processes that the search matches, as a tree. A click on one picks its descendants too.
 * @param {ProfileReport} report
 * @param {Measure} measure
 * @param {Series[]} allSeries
 * @param {string} search
 * @param {TimeScale} scale
 * @returns {Lanes}
 */
export function processLanes(report, measure, allSeries, search, scale) {
  const { processes } = report;
  const threads = threadsWithSeries(report, allSeries);
  const tidsOf = (/** @type {Process} */ process) => process.threads.map((thread) => report.threads[thread].tid);
  const matches = matcherOf(search);
  const listed = processes
    .map((process, index) => ({ process, index, series: process.threads.flatMap((thread) => threads[thread].series) }))
    .filter(({ process }) => matches(`${process.name} ${process.pid} ${process.label}`));
  const full = tallestBar(
    listed.map((row) => row.series),
    scale,
  );

  const each = listed.map(({ process, index, series }) => {
    const activity = new Activity(series, scale);
    const cost = formatAmount(periodOf(series), measure);
    /** @type {Lane} */
    const lane = {
      title: process.name,
      detail: String(process.pid),
      cost,
      depth: process.depth,
      tids: () => {
        let end = index + 1;
        while (processes[end]?.depth > process.depth) end++;
        return processes.slice(index, end).flatMap(tidsOf);
      },
      draw: (pen, isSelected) => {
        drawLife(pen, process, scale, process.criticalTime === null ? "process" : "critical");
        // Bars of half the height leave the colour of the critical chain in view.
        activity.draw(pen, isSelected, 2 * full);
        if (process.label !== process.name) drawCommand(pen, process, scale);
      },
      itemAt: () => ({ lines: describeProcess(process, `Its own ${measure.name}: ${cost}`) }),
    };
    return lane;
  });
  const series = listed.flatMap((row) => row.series);
  const matching = search ? () => listed.flatMap(({ process }) => tidsOf(process)) : null;
  return { together: laneOfAll({ count: listed.length, series, matching }, measure, scale), each };
}
