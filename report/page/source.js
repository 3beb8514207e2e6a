// The selected function's source lines, with their shares.

import { lineCosts } from "./costs.js";
import { byId, element, shareBar } from "./dom.js";
import { formatPercent, percentOf } from "./units.js";
/** @import { ProfileAnswer } from "./answer.js" */
/** @import { Source } from "./data.d.ts" */
/** @import { State } from "./state.js" */

/** @typedef {ReturnType<typeof lineCosts>[number]} LineCost */

/** How many lines are shown before and after each line with samples. */
const CONTEXT_LINES = 4;

/**
 * @param {Source} source
 * @param {LineCost[]} costs The lines of this file that have samples.
 * @param {number} whole
 */
function sourceListing(source, costs, whole) {
  const costOfLine = new Map(costs.map((cost) => [cost.number, cost]));
  const textOfLine = new Map(source.lines.map((line) => [line.number, line.text]));
  const shown = new Set(costOfLine.keys());
  for (const { number } of costs) {
    for (let near = number - CONTEXT_LINES; near <= number + CONTEXT_LINES; near++) {
      if (textOfLine.has(near)) shown.add(near);
    }
  }
  const hottest = costs.reduce((most, cost) => Math.max(most, cost.total), 0);
  // The bars are to the scale of the hottest line, because they compare the lines of one function.
  const share = (period = 0) =>
    element("td", {}, period > 0 ? shareBar(formatPercent(percentOf(period, whole)), percentOf(period, hottest)) : "");
  const title = source.isStale ? `${source.path} is newer than its binary, so its lines may have moved` : source.path;
  const head = element("tr", {}, ...["Self", "Total", "Line", title].map((text) => element("th", {}, text)));
  const table = element("table", {}, head);
  for (const number of [...shown].sort((a, b) => a - b)) {
    const cost = costOfLine.get(number);
    const cells = [number === 0 ? "" : String(number), textOfLine.get(number) ?? ""].map((text) =>
      element("td", {}, text),
    );
    const row = element("tr", {}, share(cost?.own), share(cost?.total), ...cells);
    row.classList.toggle("hottest", cost?.total === hottest);
    row.classList.toggle("after-gap", !shown.has(number - 1));
    table.append(row);
  }
  return table;
}

/**
 * Says why there is nothing to list.
 * @param {ProfileAnswer} answer
 * @param {State} state
 */
function missingSource({ report }, state) {
  if (report.sources.length === 0) {
    const command = element("code", {}, "preport --with-code -o report.html");
    return ["This page has no source code. To put the sampled lines in it, type ", command];
  }
  if (!state.selected) return ["Select a function to see its lines."];
  return ["This page has no lines of the selected function that are in the picked samples."];
}

/**
 * @param {ProfileAnswer} answer
 * @param {State} state
 */
export function showSource(answer, state) {
  const all = lineCosts(answer, state.selected);
  const listings = answer.report.sources.flatMap((source, index) => {
    const costs = all.filter((cost) => cost.source === index);
    return costs.length > 0 ? [sourceListing(source, costs, answer.whole)] : [];
  });
  if (listings.length > 0) byId("source").replaceChildren(...listings);
  else byId("source").replaceChildren(element("p", { className: "empty" }, ...missingSource(answer, state)));
}
