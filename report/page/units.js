// Numbers for people, as the command line writes them.

/** @import { Difference, Measure } from "./data.d.ts" */

/** @param {number} value */
export function formatCount(value) {
  return String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ",");
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percentOf(part, whole) {
  return whole === 0 ? 0 : (100 * part) / whole;
}

/** @param {number} percent */
export function formatPercent(percent) {
  return `${percent.toFixed(2)}%`;
}

/**
 * Three significant digits, and the largest unit that fits.
 * @param {number} value
 * @param {string[]} units
 */
function withUnit(value, units) {
  let power = units.length - 1;
  while (power > 0 && value < 0.9995 * 1000 ** power) power--;
  const scaled = value / 1000 ** power;
  let decimals = 2;
  if (scaled >= 9.995) decimals = 1;
  if (scaled >= 99.95 || power === 0) decimals = 0;
  return scaled.toFixed(decimals) + units[power];
}

/** @param {number} nanoseconds */
export function formatDuration(nanoseconds) {
  return nanoseconds === 0 ? "0" : withUnit(nanoseconds, [" ns", " µs", " ms", " s"]);
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  return withUnit(bytes, [" B", " kB", " MB", " GB", " TB"]);
}

/**
 * @param {number} period
 * @param {Measure} measure
 */
export function formatAmount(period, measure) {
  if (measure.unit === "nanoseconds") return formatDuration(period);
  if (measure.unit === "bytes") return formatBytes(period);
  return period < 1e6 ? formatCount(period) : withUnit(period, ["", " k", " M", " G", " T", " P"]);
}

/**
 * @param {number} change
 * @param {Measure} measure
 */
export function formatChange(change, measure) {
  return (change < 0 ? "-" : "+") + formatAmount(Math.abs(change), measure);
}

/**
 * The exact time in seconds, without trailing zeros, as `--time` takes it.
 * @param {number} nanoseconds
 */
export function formatSeconds(nanoseconds) {
  return (nanoseconds / 1e9).toFixed(9).replace(/\.?0+$/, "");
}

/**
 * Whether the confidence interval excludes zero.
 * @param {Difference} difference
 */
export function isSure(difference) {
  return difference.low > 0 || difference.high < 0;
}

/**
 * @param {Difference} difference
 * @param {Measure} measure
 */
export function describeDifference(difference, measure) {
  const [low, high] = [difference.low, difference.high].map((bound) => formatChange(bound, measure));
  const change = formatChange(difference.new - difference.old, measure);
  return [
    `${formatAmount(difference.old, measure)} → ${formatAmount(difference.new, measure)}`,
    `${change}, between ${low} and ${high}${isSure(difference) ? "" : ", within noise"}`,
  ];
}
