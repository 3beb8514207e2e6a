// What surrounds the views: the heading with its notes and switches, the tabs, the search, and the command at the foot.

import { matcherOf, periodThrough } from "./costs.js";
import { byId, element, inputById } from "./dom.js";
import { formatTimeRange, viewsOf } from "./state.js";
import { formatAmount, formatDuration, formatPercent, percentOf } from "./units.js";
/** @import { Answer } from "./answer.js" */
/** @import { Report } from "./data.d.ts" */
/** @import { State, Update } from "./state.js" */

/**
 * The command that prints the numbers of the page's table.
 * @param {Answer} answer
 * @param {State} state
 */
function commandOf({ heading, measure }, state) {
  const picks = [];
  if (state.tids.length > 0) picks.push(`--tid ${state.tids.join(",")}`);
  if (state.time) picks.push(`--time ${formatTimeRange(state.time)}`);
  if (state.hidesIdle && measure.hasBlockedTime) picks.push("--no-idle");
  if (picks.length > 0) picks.push("--percentage relative");
  // What is picked in the page is narrower than what the page was made with, and so replaces it.
  const optionOf = (/** @type {string} */ words) => words.split(" ")[0];
  const replaced = picks.map(optionOf);
  const kept = heading.command.filter((words) => !replaced.includes(optionOf(words)));
  return [...kept, measure.option, ...picks].filter(Boolean).join(" ");
}

/**
 * Says what is picked in the timeline, and so what the percentages are of. Empty if nothing is.
 * @param {Answer} answer
 * @param {State} state
 */
function describePicks(answer, { tids, time, hidesIdle }) {
  const picks = [];
  if (tids.length > 0) picks.push(tids.length === 1 ? "1 thread" : `${tids.length} threads`);
  if (time) picks.push(formatDuration(time.end - time.start));
  if (hidesIdle && answer.measure.hasBlockedTime) picks.push("no idle waits");
  if (picks.length === 0) return "";
  if (answer.whole === 0) return `Picked: ${picks.join(", ")}, with no samples.`;
  const whole = formatAmount(answer.whole, answer.measure);
  return `Picked: ${picks.join(", ")}. 100% is now ${whole} of ${answer.measure.name}.`;
}

export class Frame {
  #views;
  #hasIdleWaits;

  /**
   * @param {Report} report
   * @param {Update} update
   */
  constructor(report, update) {
    this.#views = viewsOf(report);
    document.title = `${report.title} - preport`;
    byId("title").textContent = byId("title").title = report.title;

    const events = /** @type {HTMLSelectElement} */ (byId("event"));
    events.append(...report.events.map((event) => element("option", {}, event.name)));
    events.onchange = () => update({ event: events.selectedIndex, zoom: [] });
    byId("event-choice").hidden = report.events.length < 2;

    const myCode = inputById("my-code");
    myCode.disabled = !report.forms.allCode || !report.forms.myCode;
    if (myCode.disabled)
      byId("my-code-choice").title = "No code here was taken as yours, or a filter fixes this switch";
    myCode.onchange = () => update({ myCode: myCode.checked, zoom: [] });

    inputById("hide-idle").onchange = () => update({ hidesIdle: inputById("hide-idle").checked });
    this.#hasIdleWaits = report.kind === "profile" && report.series.some((series) => series.isIdle);

    const search = inputById("search");
    search.oninput = () => update({ search: search.value }, { isSmallStep: location.hash.includes("search=") });

    for (const view of this.#views) {
      byId(`tab-${view}`).hidden = false;
      byId(`tab-${view}`).onclick = () => update({ view, zoom: [], sort: "" });
    }
    byId("help-button").onclick = () => /** @type {HTMLDialogElement} */ (byId("help")).showModal();
  }

  /**
   * @param {Answer} answer
   * @param {State} state
   */
  show(answer, state) {
    const { lines, notes } = answer.heading;
    byId("summary").replaceChildren(...lines.map((line) => element("span", {}, line)));
    byId("notes").hidden = notes.length === 0;
    byId("notes-brief").textContent = notes.map((note) => note.brief).join(" · ");
    byId("notes-list").replaceChildren(...notes.map((note) => element("li", {}, note.text)));
    /** @type {HTMLSelectElement} */ (byId("event")).selectedIndex = state.event;
    inputById("my-code").checked = state.myCode;
    inputById("hide-idle").checked = state.hidesIdle;
    byId("idle-choice").hidden = !this.#hasIdleWaits || !answer.measure.hasBlockedTime;
    inputById("search").value = state.search;
    for (const view of this.#views) byId(`tab-${view}`).ariaSelected = String(view === state.view);
    const picks = describePicks(answer, state);
    byId("picks").textContent = picks || "Drag to pick a time. Click names to pick them.";
    byId("picks").classList.toggle("has-picks", picks !== "");
    byId("command").textContent = commandOf(answer, state);

    byId("matched").textContent = "";
    if (state.search.trim() && answer.kind === "profile" && state.view !== "markers") {
      const matches = matcherOf(state.search);
      const period = periodThrough(answer.tree, answer.unfolded.periods, (func) => matches(func.name));
      byId("matched").textContent = `in ${formatPercent(percentOf(period, answer.whole))}`;
    }
  }
}
