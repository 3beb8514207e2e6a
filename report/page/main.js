// The page that `preport -o report.html` writes. The modules, in the order that data passes through them:
//
// - `load` unpacks the data, whose types are in `data.d.ts`. `state` reads the user's choices from the URL.
// - `answer` adds up the chosen samples on a `tree`. From that, `costs` works out rows, and `boxes` a flame graph.
// - `frame`, `timeline`, `flame`, `table`, `source` and `sidebar` each show one part of the page. They and `keys`
//   change the state only by calling `update`, which then shows the page again.
// - The timeline's rows are `lanes` of `activity`, `marker-lanes` and `memory`. The table's contents are `sheets`.
// - They draw on `dom`, `row-list`, `paint`, `units` and `remember`.
//
// preport joins the modules into one script, without their imports. So no two may use the same name at the top level,
// and a new module needs a place in report/src/render/page/html.rs, after those that it calls as it is loaded.

import { answerKey, answerOf } from "./answer.js";
import { byId, hideTooltip, onResize } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { Frame } from "./frame.js";
import { handleKey } from "./keys.js";
import { loadReport } from "./load.js";
import { darkScheme } from "./paint.js";
import { remembered } from "./remember.js";
import { changeSheet, functionSheet, markerSheet } from "./sheets.js";
import { Sidebar } from "./sidebar.js";
import { showSource } from "./source.js";
import { formatState, parseState, viewsOf } from "./state.js";
import { Table } from "./table.js";
import { Timeline } from "./timeline.js";
/** @import { Report } from "./data.d.ts" */
/** @import { Update } from "./state.js" */

/** @param {Report} report */
function start(report) {
  let state = parseState(location.hash, report);
  let answer = answerOf(report, state);

  /** @type {Update} */
  const update = (change, options) => {
    const fragment = formatState({ ...state, ...change }, report);
    if (fragment !== formatState(state, report)) {
      if (options?.isSmallStep) history.replaceState(null, "", `#${fragment}`);
      else history.pushState(null, "", `#${fragment}`);
    }
    show();
  };
  const frame = new Frame(report, update);
  const timeline = report.kind === "profile" && report.span ? new Timeline(report, report.span, state, update) : null;
  const flameGraph = new FlameGraph(update);
  const table = new Table(update);
  const sidebar = new Sidebar(update);

  /** It counts the changes of the window's size and colours, after which everything must be drawn again. */
  let windowVersion = 0;
  /** @type {(choices: string, windowVersion: number) => void} */
  const showAroundViews = remembered(() => {
    if (answer.kind === "profile") timeline?.show(answer, state);
    sidebar.show(answer, state);
  });

  function show() {
    const before = state;
    state = parseState(location.hash, report);
    if (answerKey(state) !== answerKey(before)) answer = answerOf(report, state);
    const isFlameGraph = state.view === "top-down" || state.view === "bottom-up";
    byId("flame-view").hidden = !isFlameGraph;
    byId("source").hidden = state.view !== "source";
    byId("table-view").hidden = isFlameGraph || state.view === "source";
    hideTooltip();
    frame.show(answer, state);
    // Which tab is open, and what it shows, mean nothing to these two parts.
    const choices = formatState({ ...state, view: "", search: "", zoom: [], sort: "", isFolded: true }, report);
    showAroundViews(choices, windowVersion);
    if (isFlameGraph) flameGraph.show(answer, state);
    else if (answer.kind === "diff") table.show(changeSheet(answer, state), state);
    else if (state.view === "functions") table.show(functionSheet(answer, state), state);
    else if (state.view === "markers") table.show(markerSheet(answer.report, state), state);
    else showSource(answer, state);
  }

  byId("timeline").hidden = !timeline;
  byId("no-timeline").hidden = report.kind === "diff" || timeline !== null;
  byId("loading").hidden = true;
  byId("page").hidden = false;
  addEventListener("popstate", show);
  addEventListener("keydown", (event) => handleKey(event, state, viewsOf(report), update));
  const showAfresh = () => {
    windowVersion++;
    show();
  };
  darkScheme.addEventListener("change", showAfresh);
  show();
  onResize(byId("views"), showAfresh);
}

try {
  start(await loadReport());
} catch (error) {
  byId("loading").hidden = false;
  byId("loading").textContent =
    `This page cannot be shown (${error}). The file may be damaged, or the browser too old.`;
  throw error;
}
