// Samples over time, as bars.

import { themeColour } from "./paint.js";
/** @import { Series, Span } from "./data.d.ts" */
/** @import { TimeRange } from "./state.js" */

export const LANE_HEIGHT = 22;
/** The least width of a bar, in pixels. Narrower bars would mostly show the gaps between samples. */
const NARROWEST_BAR = 3;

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
 * Adds a series' periods to its bars.
 * @param {Float64Array} bars
 * @param {Series} series
 * @param {TimeScale} scale
 * @param {Uint8Array | null} isCounted By stack. `null` counts every stack.
 */
function addToBars(bars, { step, stack, period }, { firstStep, stepsPerBar }, isCounted) {
  for (let entry = 0; entry < stack.length; entry++) {
    if (step[entry] < firstStep || isCounted?.[stack[entry]] === 0) continue;
    const bar = ((step[entry] - firstStep) / stepsPerBar) | 0;
    if (bar >= bars.length) return;
    bars[bar] += period[entry];
  }
}

/** @param {Float64Array} bars */
function tallestOf(bars) {
  let tallest = 0;
  for (let bar = 0; bar < bars.length; bar++) tallest = Math.max(tallest, bars[bar]);
  return tallest;
}

/**
 * The period of the tallest bar in any of these lanes.
 * @param {Series[][]} lanes
 * @param {TimeScale} scale
 */
export function tallestBar(lanes, scale) {
  const bars = new Float64Array(scale.barCount);
  let tallest = 0;
  for (const lane of lanes) {
    bars.fill(0);
    for (const series of lane) addToBars(bars, series, scale, null);
    tallest = Math.max(tallest, tallestOf(bars));
  }
  return tallest;
}

/** The bars of one lane. They are added up when they are first drawn. */
export class Activity {
  /** @type {{ all: Float64Array, running: Float64Array } | null} */
  #bars = null;

  /**
   * @param {Series[]} series
   * @param {TimeScale} scale
   */
  constructor(series, scale) {
    this.series = series;
    this.scale = scale;
  }

  /**
   * @param {(series: Series) => boolean} isWanted
   * @param {Uint8Array | null} isCounted
   */
  #addUp(isWanted, isCounted = null) {
    const bars = new Float64Array(this.scale.barCount);
    for (const series of this.series.filter(isWanted)) addToBars(bars, series, this.scale, isCounted);
    return bars;
  }

  /**
   * Draws blocked time, time on a CPU in front of that, and the selected function in front of both.
   * @param {CanvasRenderingContext2D} pen
   * @param {Uint8Array | null} isSelected By stack: whether it has the selected function.
   * @param {number} [full] The period of a bar of full height. By default it is that of the lane's tallest bar.
   */
  draw(pen, isSelected, full) {
    if (!this.#bars) {
      const running = this.#addUp((series) => !series.isBlocked);
      const all = this.#addUp((series) => series.isBlocked).map((blocked, bar) => blocked + running[bar]);
      this.#bars = { all, running };
    }
    const { all, running } = this.#bars;
    const layers = { blocked: all, running, highlight: isSelected ? this.#addUp(() => true, isSelected) : [] };
    const fullPeriod = full ?? tallestOf(all);
    for (const [colour, bars] of Object.entries(layers)) {
      pen.fillStyle = themeColour(colour);
      bars.forEach((period, bar) => {
        const isCovered = bars === all && period === running[bar];
        if (period === 0 || isCovered) return;
        const height = Math.max(Math.min(period / fullPeriod, 1) * (LANE_HEIGHT - 3), 1);
        const x = this.scale.xOfBar(bar);
        pen.fillRect(x, LANE_HEIGHT - 1 - height, this.scale.xOfBar(bar + 1) - x, height);
      });
    }
  }
}
