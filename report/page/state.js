// What the user has chosen. It lives in the URL's fragment and nowhere else, so Back works and a link shows the same.

import { formatSeconds } from "./units.js";
/** @import { Report, Span } from "./data.d.ts" */

/** @typedef {{ start: number, end: number }} TimeRange */

/**
 * @typedef {object} State
 * @property {number} event An index into the report's events.
 * @property {boolean} myCode
 * @property {boolean} hidesIdle Whether the waits of idle threads are left out.
 * @property {string} view The id of the open tab.
 * @property {number[]} tids The picked threads. If there are none, all threads count.
 * @property {TimeRange | null} time The picked time.
 * @property {TimeRange | null} window The time that the timeline is zoomed to.
 * @property {boolean} showsProcesses Whether the timeline has a lane for each process, and not for each thread.
 * @property {string} threadSearch
 * @property {string} search
 * @property {string} selected The name of the selected function.
 * @property {number[]} zoom The functions from the flame graph's root to the box that fills its width.
 * @property {boolean} isFolded Whether the flame graph folds runs of library frames.
 * @property {string} sort A column's key, after a minus if the order is reversed.
 */

/**
 * Changes the state. With `isSmallStep`, the change replaces the last entry in the history, so that Back does not
 * retrace each typed letter.
 * @typedef {(change: Partial<State>, options?: { isSmallStep: boolean }) => void} Update
 */

/**
 * The ids of the tabs that this report has.
 * @param {Report} report
 */
export function viewsOf(report) {
  if (report.kind === "diff") return ["changes", "top-down"];
  const views = ["top-down", "bottom-up", "functions", "source"];
  return report.markers.start.length > 0 ? [...views, "markers"] : views;
}

/**
 * Widens a range to whole steps, and clips it to the span. The result is `null` if it is empty, or the whole span.
 * @param {TimeRange} range
 * @param {Span} span
 * @returns {TimeRange | null}
 */
export function wholeSteps(range, span) {
  const start = Math.max(Math.floor(range.start / span.interval) * span.interval, span.start);
  const end = Math.min(Math.ceil(range.end / span.interval) * span.interval, span.end);
  return start < end && end - start < span.end - span.start ? { start, end } : null;
}

/**
 * @param {string} start Empty for the span's start.
 * @param {string} end Empty for the span's end.
 * @param {Span} span
 */
export function rangeOfSeconds(start, end, span) {
  const nanoseconds = (/** @type {string} */ seconds) => Math.round(Number(seconds) * 1e9);
  return wholeSteps({ start: nanoseconds(start), end: end === "" ? span.end : nanoseconds(end) }, span);
}

/**
 * @param {string} text `START..END`, in seconds.
 * @param {Span | null} span
 */
function parseTimeRange(text, span) {
  const [start, end] = text.split("..");
  return span && end !== undefined ? rangeOfSeconds(start, end, span) : null;
}

/** @param {TimeRange | null} range */
export function formatTimeRange(range) {
  return range ? `${formatSeconds(range.start)}..${formatSeconds(range.end)}` : "";
}

/** @param {string} text */
function parseIntegers(text) {
  return (text.match(/-?\d+/g) ?? []).map(Number);
}

/**
 * By default the timeline shows processes if the work is spread over them, as in a build, and not over threads.
 * @param {string} chosen
 * @param {Report} report
 */
function showsProcesses(chosen, report) {
  if (report.kind === "diff" || report.processes.length === 0) return false;
  if (chosen) return chosen === "processes";
  const { processes, threads, markers } = report;
  return processes.length > 2 && 2 * processes.length > threads.length && markers.start.length === 0;
}

/**
 * A field that is missing, or that does not fit this report, gets its default.
 * @param {string} fragment
 * @param {Report} report
 * @returns {State}
 */
export function parseState(fragment, report) {
  const fields = new URLSearchParams(fragment.replace(/^#/, ""));
  const field = (/** @type {string} */ name) => fields.get(name) ?? "";
  const { opensWith, events, forms } = report;
  const span = report.kind === "profile" ? report.span : null;
  const tids = new Set(report.kind === "profile" ? report.threads.map((thread) => thread.tid) : []);
  const names = events.map((event) => event.name);
  const views = viewsOf(report);
  const firstView = opensWith.isReversed ? "bottom-up" : views[0];
  const isSwitched = fields.has("my-code") && forms.allCode !== null && forms.myCode !== null;
  return {
    event: names.indexOf(names.includes(field("event")) ? field("event") : opensWith.event),
    myCode: isSwitched ? field("my-code") === "on" : opensWith.myCode,
    hidesIdle: field("idle") === "off",
    view: views.includes(field("view")) ? field("view") : firstView,
    tids: parseIntegers(field("tid")).filter((tid) => tids.has(tid)),
    time: parseTimeRange(field("time"), span),
    window: parseTimeRange(field("window"), span),
    showsProcesses: showsProcesses(field("lanes"), report),
    threadSearch: field("thread-search"),
    search: field("search"),
    selected: field("function"),
    zoom: parseIntegers(field("zoom")),
    isFolded: field("fold") !== "off",
    sort: field("sort"),
  };
}

/**
 * @param {State} state
 * @param {Report} report
 */
function fieldsOf(state, report) {
  return new URLSearchParams({
    event: report.events[state.event].name,
    "my-code": state.myCode ? "on" : "off",
    idle: state.hidesIdle ? "off" : "on",
    view: state.view,
    tid: state.tids.join(","),
    time: formatTimeRange(state.time),
    window: formatTimeRange(state.window),
    lanes: state.showsProcesses ? "processes" : "threads",
    "thread-search": state.threadSearch,
    search: state.search,
    function: state.selected,
    zoom: state.zoom.join("."),
    fold: state.isFolded ? "on" : "off",
    sort: state.sort,
  });
}

/**
 * The fragment for a state. It has only the fields that differ from their defaults.
 * @param {State} state
 * @param {Report} report
 */
export function formatState(state, report) {
  const fields = fieldsOf(state, report);
  for (const [name, byDefault] of fieldsOf(parseState("", report), report)) {
    if (fields.get(name) === byDefault) fields.delete(name);
  }
  return String(fields);
}
