// The flame graph, top-down or bottom-up. Its root is at the top. Only the rows in view are drawn.

import { FlameLayout, bottomUpBox, topDownBox, zoomPathTo } from "./boxes.js";
import { matcherOf } from "./costs.js";
import { blankCanvas, byId, element, hideTooltip, inputById, showTooltip } from "./dom.js";
import { differenceColour, drawLabel, functionColour, matchColour, neutralColour } from "./paint.js";
import { cutEnd, themeColour } from "./paint.js";
import { NONE } from "./tree.js";
import { describeDifference, formatAmount, formatPercent, percentOf } from "./units.js";
/** @import { Answer, Graph } from "./answer.js" */
/** @import { Box, PlacedBox } from "./boxes.js" */
/** @import { State, Update } from "./state.js" */

const BOX_HEIGHT = 19;
/** How many rows are laid out below those in view, so that there is something to scroll to. */
const ROWS_AHEAD = 12;
/** How many callers stay in view above a box that has been zoomed to. */
const CALLERS_IN_VIEW = 3;

/**
 * @typedef {object} ShownGraph
 * @property {Answer} answer
 * @property {State} state
 * @property {Graph} graph
 * @property {FlameLayout} layout
 * @property {PlacedBox} cursor The box that the arrow keys have reached.
 */

/**
 * `null` unless the graph is of a diff.
 * @param {Graph} graph
 * @param {Box} box
 */
function differenceAt({ differences }, { node }) {
  if (!differences) return null;
  return {
    old: differences.old[node],
    new: differences.new[node],
    low: differences.low[node],
    high: differences.high[node],
  };
}

/**
 * `null` for the box of everything.
 * @param {Answer} answer
 * @param {Box} box
 */
function functionAt(answer, box) {
  return box.func === NONE ? null : answer.functions[box.func];
}

/**
 * The box's name, and then its numbers.
 * @param {ShownGraph} shown
 * @param {Box} box
 */
function describeBox({ answer, graph }, box) {
  const LONGEST_NAME = 400;
  const func = functionAt(answer, box);
  const difference = differenceAt(graph, box);
  const cost = `${formatPercent(percentOf(box.period, answer.whole))}, ${formatAmount(box.period, answer.measure)}`;
  const lines = [
    func ? cutEnd(func.name.length > LONGEST_NAME ? func.label : func.name, LONGEST_NAME) : "all",
    ...(difference ? describeDifference(difference, answer.measure) : [cost]),
    func?.kind === "library-run" ? "Click to open" : (func?.binary ?? ""),
  ];
  return lines.filter(Boolean);
}

/**
 * @param {ShownGraph} shown
 * @param {Box} box
 */
function boxColour({ answer, graph, state }, box) {
  const func = functionAt(answer, box);
  const difference = differenceAt(graph, box);
  if (func && state.search.trim() && matcherOf(state.search)(func.name)) return matchColour();
  if (difference) return differenceColour(difference);
  return func ? functionColour(func) : neutralColour();
}

/** @param {Answer} answer */
function legendOf(answer) {
  const entry = (/** @type {string} */ text, /** @type {string} */ colour) => {
    const made = element("span", { className: "legend-entry" }, text);
    made.style.setProperty("--colour", colour);
    return made;
  };
  if (answer.kind === "diff") {
    return [
      entry("grew", differenceColour({ old: 1, new: 2, low: 1, high: 1 })),
      entry("shrank", differenceColour({ old: 2, new: 1, low: -1, high: -1 })),
      entry("within noise", neutralColour()),
    ];
  }
  const titles = /** @type {const} */ ([
    ["mine", "my code"],
    ["library", "libraries"],
    ["jit", "generated code"],
    ["kernel", "kernel"],
  ]);
  return titles.flatMap(([kind, title]) => {
    const example = answer.functions.find((func) => func.kind === kind);
    return example ? [entry(title, functionColour(example))] : [];
  });
}

export class FlameGraph {
  #scroller = byId("flame");
  #canvas = /** @type {HTMLCanvasElement} */ (byId("flame-canvas"));
  /** @type {ShownGraph | null} */
  #shown = null;
  #hasCursor = false;
  #update;

  /** @param {Update} update */
  constructor(update) {
    this.#update = update;
    this.#scroller.addEventListener("scroll", () => this.#draw());
    this.#scroller.addEventListener("focus", () => this.#drawIfCursorChanged());
    this.#scroller.addEventListener("blur", () => this.#drawIfCursorChanged());
    this.#scroller.addEventListener("keydown", (event) => this.#onKey(event));
    this.#canvas.addEventListener("pointerleave", hideTooltip);
    this.#canvas.addEventListener("pointermove", (event) => this.#onHover(event));
    this.#canvas.addEventListener("click", (event) => this.#zoomTo(this.#boxUnder(event)));
    byId("zoom-out").addEventListener("click", () => update({ zoom: [] }));
    inputById("fold").addEventListener("change", () => update({ isFolded: inputById("fold").checked, zoom: [] }));
  }

  /**
   * @param {Answer} answer
   * @param {State} state
   */
  show(answer, state) {
    const before = this.#shown;
    const width = this.#scroller.clientWidth;
    const hasMoved = before?.state.view !== state.view || String(before.state.zoom) !== String(state.zoom);
    const graph = (state.isFolded && answer.folded) || answer.unfolded;
    const isBottomUp = answer.kind === "profile" && state.view === "bottom-up";
    if (hasMoved || before.graph !== graph || before.layout.zoomed.width !== width) {
      const root = isBottomUp ? bottomUpBox(answer.tree, answer.charged) : topDownBox(graph.tree, graph.periods);
      const layout = new FlameLayout(root, state.zoom, width);
      this.#shown = { answer, state, graph, layout, cursor: layout.zoomed };
      if (hasMoved) this.#scrollToRow(layout, layout.zoomed.depth - CALLERS_IN_VIEW);
    } else {
      before.state = state;
    }
    byId("zoom-out").hidden = state.zoom.length === 0;
    byId("fold-choice").hidden = isBottomUp || !answer.folded;
    inputById("fold").checked = state.isFolded;
    byId("legend").replaceChildren(...legendOf(answer));
    this.#draw();
  }

  /**
   * @param {FlameLayout} layout
   * @param {number} depth
   */
  #scrollToRow(layout, depth) {
    this.#layOutFrom(layout, Math.max(depth, 0));
    this.#scroller.scrollTop = depth * BOX_HEIGHT;
  }

  /**
   * Lays out a screenful from this row on, and makes room to scroll. Returns the depth after the last row in view.
   * @param {FlameLayout} layout
   * @param {number} depth
   */
  #layOutFrom(layout, depth) {
    const end = depth + Math.ceil(innerHeight / BOX_HEIGHT);
    layout.extendTo(end + ROWS_AHEAD);
    byId("flame-rows").style.height = `${layout.rows.length * BOX_HEIGHT}px`;
    return end;
  }

  /** A click moves the focus too, but shows no cursor. Drawing then would only delay the answer to the click. */
  #drawIfCursorChanged() {
    if (this.#hasCursor !== this.#scroller.matches(":focus-visible")) this.#draw();
  }

  #draw() {
    if (!this.#shown) return;
    const { answer, state, layout, cursor } = this.#shown;
    const end = this.#layOutFrom(layout, Math.floor(this.#scroller.scrollTop / BOX_HEIGHT));
    const { scrollTop, clientWidth, clientHeight } = this.#scroller;
    const pen = blankCanvas(this.#canvas, clientWidth, Math.min(clientHeight, layout.rows.length * BOX_HEIGHT));
    const ink = themeColour("text");
    this.#hasCursor = this.#scroller.matches(":focus-visible");
    pen.strokeStyle = ink;
    for (const placed of layout.rows.slice(Math.floor(scrollTop / BOX_HEIGHT), end).flat()) {
      const { box, x, width, depth } = placed;
      const top = depth * BOX_HEIGHT - scrollTop;
      const func = functionAt(answer, box);
      pen.fillStyle = boxColour(this.#shown, box);
      // The callers of the zoomed box are wider than they are drawn, so they are faded.
      pen.globalAlpha = depth < layout.zoomed.depth ? 0.5 : 1;
      pen.fillRect(x, top, width > 3 ? width - 1 : width, BOX_HEIGHT - 1);
      pen.globalAlpha = 1;
      pen.fillStyle = ink;
      drawLabel(pen, func?.label ?? "all", { x, middle: top + BOX_HEIGHT / 2, width });
      if (this.#hasCursor && placed === cursor) {
        pen.lineWidth = 2;
        pen.strokeRect(x + 1, top + 1, Math.max(width - 3, 1), BOX_HEIGHT - 3);
      } else if (func?.name === state.selected && width > 3) {
        pen.lineWidth = 1;
        pen.strokeRect(x + 0.5, top + 0.5, width - 2, BOX_HEIGHT - 2);
      }
    }
    const [name, ...numbers] = describeBox(this.#shown, cursor.box);
    byId("flame-status").textContent = `${numbers.join(" · ")} · ${name}`;
  }

  /** @param {MouseEvent} pointer */
  #boxUnder(pointer) {
    const depth = Math.floor((pointer.offsetY + this.#scroller.scrollTop) / BOX_HEIGHT);
    return this.#shown?.layout.boxAt(depth, pointer.offsetX);
  }

  /** @param {PointerEvent} pointer */
  #onHover(pointer) {
    const placed = this.#boxUnder(pointer);
    this.#canvas.style.cursor = placed ? "pointer" : "";
    if (placed && this.#shown) showTooltip(pointer, describeBox(this.#shown, placed.box));
    else hideTooltip();
  }

  /** @param {PlacedBox | undefined} placed */
  #zoomTo(placed) {
    if (!placed || !this.#shown) return;
    const func = functionAt(this.#shown.answer, placed.box);
    if (func?.kind === "library-run") this.#update({ isFolded: false, zoom: [] });
    else this.#update({ zoom: zoomPathTo(placed), selected: func?.name ?? "" });
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    // With Alt, the left arrow is the browser's Back.
    if (!this.#shown || event.altKey) return;
    if (event.key === "Enter") this.#zoomTo(this.#shown.cursor);
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    this.#shown.cursor = this.#shown.layout.neighbour(this.#shown.cursor, event.key) ?? this.#shown.cursor;
    const top = this.#shown.cursor.depth * BOX_HEIGHT;
    const { scrollTop, clientHeight } = this.#scroller;
    this.#scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + BOX_HEIGHT - clientHeight));
    this.#draw();
  }
}
