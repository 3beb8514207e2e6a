// The rows of the timeline. A lane can draw itself and describe a moment, and the timeline needs no more of it.

import { matcherOf } from "./costs.js";
import { cutEnd, drawLabel, markerColour, themeColour } from "./paint.js";
import { pickMarker } from "./sheets.js";
import { formatAmount, formatCount, formatDuration } from "./units.js";
/** @import { ProfileAnswer } from "./answer.js" */
/** @import { ProfileReport, Series, Span } from "./data.d.ts" */
/** @import { State, TimeRange } from "./state.js" */

/**
 * @typedef {object} Lane
 * @property {string} title
 * @property {string} detail Shown after the title, more faintly.
 * @property {string} cost
 * @property {number[]} tids The threads that a click on its title picks.
 * @property {(pen: CanvasRenderingContext2D) => void} draw
 * @property {(time: number) => { lines: string[], click: Partial<State> } | null} [itemAt] What is drawn at this time.
 */

export const LANE_HEIGHT = 22;
/** The least width of a bar of activity, in pixels. Narrower bars would mostly show the gaps between samples. */
const NARROWEST_BAR = 3;
/** Markers that are nested deeper than this are only in the table. */
const MOST_MARKER_LANES = 4;

/** Maps the time in view to pixels, and divides it into bars of whole steps. */
export class TimeScale {
  /**
   * @param {Span} span
   * @param {TimeRange} inView
   * @param {number} width
   */
  constructor(span, inView, width) {
    this.start = inView.start;
    this.end = inView.end;
    this.width = width;
    this.interval = span.interval;
    this.firstStep = Math.floor(inView.start / span.interval);
    const steps = Math.ceil(inView.end / span.interval) - this.firstStep;
    this.stepsPerBar = Math.ceil((steps * NARROWEST_BAR) / width);
    this.barCount = Math.ceil(steps / this.stepsPerBar);
  }

  /** @param {number} time */
  xOf(time) {
    return ((time - this.start) * this.width) / (this.end - this.start);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.start + Math.min(Math.max(x / this.width, 0), 1) * (this.end - this.start);
  }

  /** @param {number} bar */
  xOfBar(bar) {
    return Math.round(this.xOf((this.firstStep + bar * this.stepsPerBar) * this.interval));
  }
}

/**
 * By bar: the periods of all these samples, of those on a CPU, and of those in the selected function.
 * @param {Series[]} allSeries
 * @param {TimeScale} scale
 * @param {Uint8Array | null} isSelected By stack.
 */
function barsOf(allSeries, scale, isSelected) {
  const [all, running, selected] = [0, 1, 2].map(() => new Float64Array(scale.barCount));
  for (const series of allSeries) {
    let step = -scale.firstStep;
    for (let entry = 0; entry < series.stack.length; entry++) {
      step += series.stepDistance[entry];
      const bar = Math.floor(step / scale.stepsPerBar);
      if (bar < 0 || bar >= scale.barCount) continue;
      all[bar] += series.period[entry];
      if (!series.isBlocked) running[bar] += series.period[entry];
      if (isSelected?.[series.stack[entry]]) selected[bar] += series.period[entry];
    }
  }
  return { all, running, selected };
}

/** @param {Float64Array} periods */
function peakOf(periods) {
  return periods.reduce((most, period) => Math.max(most, period), 0);
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {TimeScale} scale
 * @param {ReturnType<typeof barsOf>} bars
 * @param {number} full The period of a bar of full height.
 */
function drawBars(pen, scale, bars, full) {
  const layers = { blocked: bars.all, running: bars.running, highlight: bars.selected };
  for (const [colour, periods] of Object.entries(layers)) {
    pen.fillStyle = themeColour(colour);
    periods.forEach((period, bar) => {
      if (period === 0) return;
      const height = Math.max(Math.min(period / full, 1) * (LANE_HEIGHT - 3), 1);
      pen.fillRect(scale.xOfBar(bar), LANE_HEIGHT - 1 - height, scale.xOfBar(bar + 1) - scale.xOfBar(bar), height);
    });
  }
}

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
function markerLane(report, level, scale) {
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
  return { title: "", detail: "markers", cost: "", tids: [], draw, itemAt };
}

/**
 * The threads that the thread search matches, with their series of the event. The busiest comes first.
 * @param {ProfileReport} report
 * @param {State} state
 */
function listedThreads(report, state) {
  const all = report.threads.map((thread, index) => ({
    ...thread,
    index,
    series: /** @type {Series[]} */ ([]),
    period: 0,
    running: 0,
  }));
  for (const series of report.series.filter(({ events }) => events.includes(state.event))) {
    const thread = all[series.thread];
    const period = series.period.reduce((sum, each) => sum + each, 0);
    thread.series.push(series);
    thread.period += period;
    if (!series.isBlocked) thread.running += period;
  }
  const matches = matcherOf(state.threadSearch);
  return all
    .filter((thread) => matches(`${thread.name} ${thread.tid}`))
    .sort((a, b) => b.running - a.running || b.period - a.period);
}

/**
 * The lane of all the listed threads together, and the lanes of each thread and of its markers.
 * @param {ProfileAnswer} answer
 * @param {State} state
 * @param {TimeScale} scale
 * @param {number[][][]} nestedMarkers
 */
export function lanesOf({ report, tree, form, measure }, state, scale, nestedMarkers) {
  const threads = listedThreads(report, state);
  const isThrough = state.selected ? tree.stacksThrough((func) => func.name === state.selected) : null;
  const isSelected = isThrough && Uint8Array.from(form.drawn, (node) => isThrough[node]);
  // All threads are drawn to one scale. A sample can straddle two bars, but a thread cannot use more time than passes.
  const peak = threads.reduce((most, thread) => Math.max(most, peakOf(barsOf(thread.series, scale, null).all)), 0);
  const full = measure.unit === "nanoseconds" ? Math.min(peak, scale.stepsPerBar * scale.interval) : peak;

  /** @type {Lane} */
  const together = {
    title: state.threadSearch ? "Matching" : "All threads",
    detail: formatCount(threads.length),
    cost: formatAmount(
      threads.reduce((sum, thread) => sum + thread.period, 0),
      measure,
    ),
    tids: state.threadSearch ? threads.map((thread) => thread.tid) : [],
    draw: (pen) => {
      const bars = barsOf(
        threads.flatMap((thread) => thread.series),
        scale,
        isSelected,
      );
      drawBars(pen, scale, bars, peakOf(bars.all));
    },
  };
  const each = threads.flatMap((thread) => {
    /** @type {Lane} */
    const lane = {
      title: thread.name,
      detail: String(thread.tid),
      cost: formatAmount(thread.period, measure),
      tids: [thread.tid],
      draw: (pen) => {
        pen.fillStyle = themeColour("alive");
        pen.fillRect(scale.xOf(thread.start), 2, scale.xOf(thread.end) - scale.xOf(thread.start), LANE_HEIGHT - 3);
        drawBars(pen, scale, barsOf(thread.series, scale, isSelected), full);
      },
    };
    return [lane, ...nestedMarkers[thread.index].map((level) => markerLane(report, level, scale))];
  });
  return { together, each };
}
