// The columns and rows of the three tables: functions, the changes of a diff, and markers.

import { describeWaits, functionCosts, matcherOf } from "./costs.js";
import { byId, element, shareBar } from "./dom.js";
import { cutLabel, functionColour } from "./paint.js";
import { wholeSteps } from "./state.js";
import { formatAmount, formatChange, formatCount, formatDuration, formatPercent, isSure, percentOf } from "./units.js";
/** @import { DiffAnswer, ProfileAnswer } from "./answer.js" */
/** @import { FunctionCost } from "./costs.js" */
/** @import { Difference, Func, ProfileReport, Span } from "./data.d.ts" */
/** @import { State } from "./state.js" */
/** @import { Column, Sheet } from "./table.js" */

/** About how wide a character of a name is, in pixels. */
const CHARACTER_WIDTH = 7.2;

/**
 * A function's name, after a dot in its colour.
 * @param {Func} func
 * @param {number} width The room for it, in pixels.
 */
export function functionName(func, width) {
  const characters = Math.floor(width / CHARACTER_WIDTH);
  const text = func.name.length <= characters ? func.name : cutLabel(func.label, characters);
  const name = element("span", { className: `function ${func.kind}`, title: func.name }, text);
  name.style.setProperty("--colour", functionColour(func));
  return name;
}

/**
 * @param {number} number
 * @param {string} noun
 */
function counted(number, noun) {
  return `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * @param {number} otherColumnsWidth In pixels.
 * @returns {Column<{ func: Func }>}
 */
function functionColumn(otherColumnsWidth) {
  const width = Math.max(byId("table-rows").clientWidth - otherColumnsWidth, 200);
  return {
    key: "name",
    title: "Function",
    value: (row) => row.func.name,
    cell: (row) => functionName(row.func, width),
  };
}

/**
 * @param {ProfileAnswer} answer
 * @param {State} state
 * @returns {Sheet<FunctionCost>}
 */
export function functionSheet(answer, state) {
  const { measure, whole } = answer;
  const share = (/** @type {number} */ period) =>
    shareBar(formatPercent(percentOf(period, whole)), percentOf(period, whole));
  /** @type {Column<FunctionCost>[]} */
  const columns = [
    { key: "self", title: "Self", value: (row) => row.own, cell: (row) => share(row.own) },
    { key: "total", title: "Total", value: (row) => row.total, cell: (row) => share(row.total) },
    {
      key: "amount",
      title: `Self ${{ nanoseconds: "time", bytes: "bytes" }[measure.unit] ?? "count"}`,
      value: (row) => row.own,
      cell: (row) => formatAmount(row.own, measure),
    },
    { key: "samples", title: "Samples", value: (row) => row.samples, cell: (row) => formatCount(row.samples) },
    { key: "reason", title: "Reason", value: describeWaits, cell: describeWaits },
    functionColumn(560),
    { key: "binary", title: "Binary", value: (row) => row.func.binary, cell: (row) => row.func.binary },
  ];
  /** @type {Record<string, boolean>} */
  const hasColumn = { samples: measure.isSampled, reason: measure.hasBlockedTime };
  const matches = matcherOf(state.search);
  const rows = functionCosts(answer).filter((row) => matches(row.func.name));
  return {
    columns: columns.filter((column) => hasColumn[column.key] ?? true),
    rows,
    sortedBy: answer.report.opensWith.isByTotal ? "total" : "self",
    isSelected: (row) => row.func.name === state.selected,
    choose: (row) => ({ selected: row.func.name }),
    remark: `${counted(rows.length, "function")}. Self is the function's own code, and total adds all that it called.`,
  };
}

/** @param {Difference} difference */
export function changeClass(difference) {
  if (!isSure(difference)) return "noise";
  return difference.new > difference.old ? "grew" : "shrank";
}

/**
 * The interval as a line, with a dot for the change. Zero is in the middle.
 * @param {Difference} difference
 * @param {number} reach The change at either edge.
 */
function intervalPlot(difference, reach) {
  const plot = element("span", { className: `interval-plot ${changeClass(difference)}` });
  const points = { low: difference.low, high: difference.high, change: difference.new - difference.old };
  for (const [name, change] of Object.entries(points))
    plot.style.setProperty(`--${name}`, `${50 + (50 * change) / reach}%`);
  return plot;
}

/**
 * @param {DiffAnswer} answer
 * @param {State} state
 * @returns {Sheet<Difference & { func: Func, rank: number }>}
 */
export function changeSheet({ comparison, functions, measure }, state) {
  const all = comparison.rows.map((row, rank) => ({ ...row, func: functions[row.func], rank }));
  const matches = matcherOf(state.search);
  const rows = all.filter((row) => matches(row.func.name));
  const reach = all.reduce((most, row) => Math.max(most, -row.low, row.high), 1);
  const changeOf = (/** @type {Difference} */ row) => row.new - row.old;
  return {
    columns: [
      {
        key: "change",
        title: "Change",
        value: (row) => -row.rank,
        cell: (row) => element("span", { className: changeClass(row) }, formatChange(changeOf(row), measure)),
      },
      {
        key: "between",
        title: "Between",
        value: (row) => row.low,
        cell: (row) => `${formatChange(row.low, measure)} and ${formatChange(row.high, measure)}`,
      },
      { key: "interval", title: "Interval", value: changeOf, cell: (row) => intervalPlot(row, reach) },
      {
        key: "of-total",
        title: "Of total",
        value: changeOf,
        cell: (row) => formatPercent(percentOf(changeOf(row), comparison.oldTotal)),
      },
      { key: "old", title: "Old", value: (row) => row.old, cell: (row) => formatAmount(row.old, measure) },
      { key: "new", title: "New", value: (row) => row.new, cell: (row) => formatAmount(row.new, measure) },
      functionColumn(640),
    ],
    rows,
    sortedBy: "change",
    isSelected: (row) => row.func.name === state.selected,
    choose: (row) => ({ selected: row.func.name }),
    remark:
      `${formatCount(rows.filter(isSure).length)} of ${counted(rows.length, "function")} surely changed. ` +
      "A grey change is within noise: its interval includes zero.",
  };
}

/**
 * The change that picks a marker's thread and time.
 * @param {ProfileReport} report
 * @param {number} marker
 * @returns {Partial<State>}
 */
export function pickMarker({ markers, threads, span }, marker) {
  const start = markers.start[marker];
  const end = start + Math.max(markers.duration[marker], 1);
  return { tids: [threads[markers.thread[marker]].tid], time: wholeSteps({ start, end }, /** @type {Span} */ (span)) };
}

/**
 * Each row is the index of a marker. The table has those of the picked threads that overlap the picked time.
 * @param {ProfileReport} report
 * @param {State} state
 * @returns {Sheet<number>}
 */
export function markerSheet(report, state) {
  const { names, name, thread, start, duration, leftOut } = report.markers;
  const isMatch = names.map(matcherOf(state.search));
  const tids = new Set(state.tids);
  const threadOf = (/** @type {number} */ row) => report.threads[thread[row]];
  const rows = [...start.keys()].filter(
    (row) =>
      isMatch[name[row]] &&
      (tids.size === 0 || tids.has(threadOf(row).tid)) &&
      (!state.time || (start[row] < state.time.end && start[row] + duration[row] >= state.time.start)),
  );
  const missing = leftOut > 0 ? ` The shortest ${formatCount(leftOut)} are not in this page.` : "";
  return {
    columns: [
      {
        key: "duration",
        title: "Duration",
        value: (row) => duration[row],
        cell: (row) => formatDuration(duration[row]),
      },
      { key: "start", title: "Start", value: (row) => start[row], cell: (row) => `${(start[row] / 1e9).toFixed(4)} s` },
      { key: "name", title: "Marker", value: (row) => names[name[row]], cell: (row) => names[name[row]] },
      {
        key: "thread",
        title: "Thread",
        value: (row) => threadOf(row).name,
        cell: (row) => `${threadOf(row).name} ${threadOf(row).tid}`,
      },
    ],
    rows,
    sortedBy: "duration",
    isSelected: () => false,
    choose: (row) => ({ ...pickMarker(report, row), view: "top-down", zoom: [], search: "" }),
    remark: `${counted(rows.length, "marker")}. Click one to see what ran during it.${missing}`,
  };
}
