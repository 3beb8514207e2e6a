// The panel beside the views. It has the selected function's callers and callees, or else the busiest functions.

import { describeWaits, functionCosts, neighboursOf } from "./costs.js";
import { byId, element, shareBar } from "./dom.js";
import { changeClass, functionName } from "./sheets.js";
import { describeDifference, formatAmount, formatChange, formatCount, formatPercent, isSure } from "./units.js";
import { percentOf } from "./units.js";
/** @import { Answer, DiffAnswer, ProfileAnswer } from "./answer.js" */
/** @import { Neighbour } from "./costs.js" */
/** @import { Func } from "./data.d.ts" */
/** @import { State, Update } from "./state.js" */

const BUSIEST_SHOWN = 20;
/** A list of callers or callees shows this many, and the rest when it is opened. */
const NEIGHBOURS_SHOWN = 8;

export class Sidebar {
  #panel = byId("sidebar");
  #update;

  /** @param {Update} update */
  constructor(update) {
    this.#update = update;
  }

  /**
   * @param {Answer} answer
   * @param {State} state
   */
  show(answer, state) {
    const hadFocus = this.#panel.contains(document.activeElement);
    const func = answer.functions.find(({ name }) => name === state.selected);
    let parts;
    if (answer.kind === "diff") parts = this.#changes(answer, func);
    else parts = func ? this.#details(answer, func) : this.#busiest(answer);
    this.#panel.replaceChildren(...parts);
    // The button that had the focus is gone. Without this, the keyboard would start again from the top of the page.
    if (hadFocus) this.#panel.focus({ preventScroll: true });
  }

  /**
   * A button that selects a function.
   * @param {Func} func
   * @param {HTMLElement} number
   */
  #link(func, number) {
    const NUMBER_AND_MARGINS_WIDTH = 115;
    const name = functionName(func, this.#panel.clientWidth - NUMBER_AND_MARGINS_WIDTH);
    return element("button", { className: "link", onclick: () => this.#update({ selected: func.name }) }, number, name);
  }

  /**
   * @param {Neighbour} neighbour
   * @param {number} whole
   */
  #shareLink({ func, period }, whole) {
    const percent = percentOf(period, whole);
    return this.#link(func, shareBar(formatPercent(percent), percent));
  }

  /** @param {ProfileAnswer} answer */
  #busiest(answer) {
    const rows = functionCosts(answer).filter((row) => row.own > 0);
    const links = rows
      .slice(0, BUSIEST_SHOWN)
      .map(({ func, own }) => this.#shareLink({ func, period: own }, answer.whole));
    return [element("section", { id: "busiest" }, element("h2", {}, "Busiest functions, by self"), ...links)];
  }

  /** @param {Func} func */
  #title(func) {
    const close = element("button", { id: "deselect", ariaLabel: "Deselect the function" }, "×");
    close.onclick = () => this.#update({ selected: "" });
    return [
      element("div", { className: "selected" }, element("h2", { id: "selected-name" }, func.name), close),
      ...[func.binary, func.file].map((place) => element("p", { className: "place" }, place)),
    ];
  }

  /**
   * @param {ProfileAnswer} answer
   * @param {Func} func
   */
  #details(answer, func) {
    const { total, callers, callees } = neighboursOf(answer, func.name);
    if (total === 0) return [...this.#title(func), element("p", {}, "None of the picked cost is charged to it.")];
    const rows = functionCosts(answer).filter((row) => row.func.name === func.name);
    const own = rows.reduce((sum, row) => sum + row.own, 0);
    const figure = (/** @type {string} */ title, /** @type {number} */ period) =>
      element(
        "div",
        {},
        element("b", {}, formatPercent(percentOf(period, answer.whole))),
        ` ${title}, ${formatAmount(period, answer.measure)}`,
      );
    return [
      ...this.#title(func),
      element("div", { id: "figures" }, figure("self", own), figure("total", total)),
      ...rows.filter((row) => row.waits.length > 0).map((row) => element("p", {}, `Waits for: ${describeWaits(row)}`)),
      this.#neighbours("callers", "Called by", callers, total),
      this.#neighbours("callees", "Calls", callees, total),
    ];
  }

  /**
   * @param {string} id
   * @param {string} title
   * @param {Neighbour[]} neighbours
   * @param {number} total The selected function's.
   */
  #neighbours(id, title, neighbours, total) {
    const link = (/** @type {Neighbour} */ neighbour) => this.#shareLink(neighbour, total);
    const heading = element("h2", {}, title, element("small", {}, " as shares of its total"));
    const section = element("section", { id, hidden: neighbours.length === 0 }, heading);
    section.append(...neighbours.slice(0, NEIGHBOURS_SHOWN).map(link));
    const rest = neighbours.slice(NEIGHBOURS_SHOWN);
    if (rest.length > 0) {
      const more = element("details", {}, element("summary", {}, `${formatCount(rest.length)} more`));
      more.addEventListener("toggle", () => more.append(...rest.map(link)), { once: true });
      section.append(more);
    }
    return section;
  }

  /**
   * @param {DiffAnswer} answer
   * @param {Func | undefined} selected
   */
  #changes({ comparison, functions, measure }, selected) {
    const sure = comparison.rows.filter(isSure).slice(0, BUSIEST_SHOWN);
    const links = sure.map((row) => {
      const change = element(
        "span",
        { className: `share ${changeClass(row)}` },
        formatChange(row.new - row.old, measure),
      );
      return this.#link(functions[row.func], change);
    });
    const title = sure.length > 0 ? "Largest sure changes" : "No function has surely changed";
    const list = element("section", { id: "busiest" }, element("h2", {}, title), ...links);
    if (!selected) return [list];
    const row = comparison.rows.find(({ func }) => functions[func].name === selected.name);
    const lines = row ? describeDifference(row, measure) : ["It has no cost of its own."];
    return [
      ...this.#title(selected),
      element("div", { id: "figures" }, ...lines.map((line) => element("div", {}, line))),
      list,
    ];
  }
}
