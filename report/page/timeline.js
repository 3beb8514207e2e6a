// The timeline: a time axis above the lanes. Dragging picks a time, and a click on a lane's title picks its threads.

import { LANE_HEIGHT, TimeScale } from "./activity.js";
import { blankCanvas, byId, element, hideTooltip, inputById, showTooltip } from "./dom.js";
import { processLanes, threadLanes } from "./lanes.js";
import { describeMemory, drawMemory } from "./memory.js";
import { themeColour } from "./paint.js";
import { remembered } from "./remember.js";
import { RowList } from "./row-list.js";
import { formatTimeRange, rangeOfSeconds, wholeSteps } from "./state.js";
import { formatDuration, formatSeconds } from "./units.js";
/** @import { ProfileAnswer } from "./answer.js" */
/** @import { ProfileForm, ProfileReport, Span } from "./data.d.ts" */
/** @import { Lane } from "./lanes.js" */
/** @import { Tree } from "./tree.js" */
/** @import { State, TimeRange, Update } from "./state.js" */

/** A pointer that moves fewer pixels than this has clicked, and not dragged. */
const SHORTEST_DRAG = 4;

/** @param {TimeScale} scale */
function drawAxis(scale) {
  const HEIGHT = 18;
  const LEAST_TICK_DISTANCE = 70;
  const pen = blankCanvas(/** @type {HTMLCanvasElement} */ (byId("axis-canvas")), scale.width, HEIGHT);
  const least = ((scale.end - scale.start) * LEAST_TICK_DISTANCE) / scale.width;
  const power = 10 ** Math.floor(Math.log10(least));
  const tick = power * ([1, 2, 5].find((digit) => digit * power >= least) ?? 10);
  pen.fillStyle = themeColour("faint-text");
  for (let time = Math.ceil(scale.start / tick) * tick; time < scale.end; time += tick) {
    const x = Math.round(scale.xOf(time));
    const label = `${formatSeconds(time)} s`;
    pen.fillRect(x, 4, 1, HEIGHT);
    if (x + 4 + pen.measureText(label).width <= scale.width) pen.fillText(label, x + 4, HEIGHT / 2);
  }
}

/**
 * By stack: 1 if it has the function. `null` if no function is selected.
 * @param {ProfileForm} form
 * @param {Tree} tree
 * @param {string} name
 */
function stacksWith(form, tree, name) {
  if (!name) return null;
  const isThrough = tree.stacksThrough((func) => func.name === name);
  return new Uint8Array(form.drawn.map((node) => isThrough[node]));
}

export class Timeline {
  #plot = byId("plot");
  /** @type {RowList<Lane>} */
  #list = new RowList(byId("lanes"), {
    rowHeight: LANE_HEIGHT,
    draw: (lane) => this.#laneElement(lane),
    choose: (lane) => this.#toggle(lane),
  });
  /** Where the pointer went down, while it is down. @type {number | null} */
  #dragStart = null;
  #update;
  #span;
  #memory;
  #scaleOf = remembered(
    /** @type {(start: number, end: number, width: number) => TimeScale} */
    (start, end, width) => new TimeScale(this.#span, { start, end }, width),
  );
  #threadLanes = remembered(threadLanes);
  #processLanes = remembered(processLanes);
  #stacksWith = remembered(stacksWith);
  /** @type {Uint8Array | null} */
  #isSelected = null;
  #state;
  #scale;

  /**
   * @param {ProfileReport} report
   * @param {Span} span
   * @param {State} state
   * @param {Update} update
   */
  constructor(report, span, state, update) {
    this.#update = update;
    this.#span = span;
    this.#memory = report.memory;
    byId("memory").hidden = !report.memory;
    this.#state = state;
    this.#scale = new TimeScale(span, span, 1);
    this.#plot.addEventListener("pointerdown", (event) => this.#onPointerDown(event));
    this.#plot.addEventListener("pointermove", (event) => this.#onPointerMove(event));
    this.#plot.addEventListener("pointerup", (event) => this.#onPointerUp(event));
    this.#plot.addEventListener("pointercancel", () => this.#cancelDrag());
    this.#plot.addEventListener("pointerleave", hideTooltip);

    const [from, to, search] = ["from", "to", "thread-search"].map(inputById);
    from.oninput = to.oninput = () => update({ time: this.#typedTime() }, { isSmallStep: this.#state.time !== null });
    from.onchange = to.onchange = () => this.#fillTimeFields();
    from.placeholder = formatSeconds(span.start);
    to.placeholder = (span.end / 1e9).toFixed(3);
    search.oninput = () => update({ threadSearch: search.value }, { isSmallStep: this.#state.threadSearch !== "" });
    byId("lane-kind").hidden = report.processes.length === 0;
    byId("lane-kind").onchange = () => update({ showsProcesses: !this.#state.showsProcesses });
    byId("zoom-time").onclick = () => update({ window: this.#state.time });
    byId("pick-all").onclick = () => update({ tids: [], time: null, window: null });
  }

  /**
   * @param {ProfileAnswer} answer
   * @param {State} state
   */
  show(answer, state) {
    const { time, tids } = state;
    this.#state = state;
    // A time that is being typed is left as it is, and not rounded at each key.
    if (formatTimeRange(this.#typedTime()) !== formatTimeRange(time)) this.#fillTimeFields();
    inputById("thread-search").value = state.threadSearch;
    byId("zoom-time").hidden = !time || (time.start === state.window?.start && time.end === state.window.end);
    byId("pick-all").hidden = !time && !state.window && tids.length === 0;

    byId("legend-blocked").hidden = !answer.measure.hasBlockedTime;
    byId("legend-critical").hidden =
      !state.showsProcesses || answer.report.processes.every((process) => process.criticalTime === null);
    inputById("lane-kind").value = state.showsProcesses ? "Processes" : "Threads";
    byId("legend-selected").hidden = !state.selected;

    const width = Math.max(byId("lanes").clientWidth - byId("axis-title").offsetWidth, 1);
    const { start, end } = state.window ?? this.#span;
    this.#scale = this.#scaleOf(start, end, width);
    this.#isSelected = this.#stacksWith(answer.form, answer.tree, state.selected);
    const lanesOf = state.showsProcesses ? this.#processLanes : this.#threadLanes;
    const { together, each } = lanesOf(answer.report, answer.measure, answer.series, state.threadSearch, this.#scale);
    drawAxis(this.#scale);
    if (this.#memory) drawMemory(this.#memory, this.#scale);
    const all = this.#laneElement(together, "button");
    const hadFocus = byId("together").contains(document.activeElement);
    byId("together").replaceChildren(all);
    if (hadFocus) all.querySelector("button")?.focus();
    this.#list.show(each);
    this.#shade(time);
  }

  #typedTime() {
    const [from, to] = ["from", "to"].map((id) => inputById(id).value.trim().replace(",", "."));
    return rangeOfSeconds(from, to, this.#span);
  }

  #fillTimeFields() {
    const { start, end } = this.#state.time ?? this.#span;
    inputById("from").value = start === this.#span.start ? "" : formatSeconds(start);
    inputById("to").value = end === this.#span.end ? "" : formatSeconds(end);
  }

  /** @param {Lane} lane */
  #isPicked(lane) {
    const picked = new Set(this.#state.tids);
    return lane.tids().every((tid) => picked.has(tid));
  }

  /**
   * Adds the lane's threads to those that are picked, or takes them out.
   * @param {Lane} lane
   */
  #toggle(lane) {
    const own = new Set(lane.tids());
    const others = this.#state.tids.filter((tid) => !own.has(tid));
    this.#update({ tids: this.#isPicked(lane) ? others : [...others, ...own] });
  }

  /**
   * @param {Lane} lane
   * @param {"div" | "button"} tag A lane in the list needs no button, because the list takes the keys.
   */
  #laneElement(lane, tag = "div") {
    const canvas = element("canvas");
    lane.draw(blankCanvas(canvas, this.#scale.width, LANE_HEIGHT), this.#isSelected);
    const canBePicked = lane.tids().length > 0;
    const title = element(
      tag,
      { className: "lane-title", title: `${lane.title} ${lane.detail}` },
      element("span", { className: "lane-name" }, lane.title),
      element("small", {}, lane.detail),
      element("span", { className: "lane-cost" }, lane.cost),
    );
    title.style.setProperty("--depth", String(lane.depth ?? 0));
    if (canBePicked) title.onclick = () => this.#toggle(lane);
    else if (tag === "button") title.onclick = () => this.#update({ tids: [] });
    const made = element("div", { className: "lane" }, title, canvas);
    if (tag === "div") made.role = "option";
    if (canBePicked) made.ariaSelected = String(this.#isPicked(lane));
    made.classList.toggle("left-out", this.#state.tids.length > 0 && made.ariaSelected === "false");
    return made;
  }

  /**
   * Dims everything outside the range.
   * @param {TimeRange | null} range
   */
  #shade(range) {
    const shade = byId("shade");
    const xOf = (/** @type {number} */ time) => Math.min(Math.max(this.#scale.xOf(time), 0), this.#scale.width);
    shade.hidden = !range;
    if (!range) return;
    shade.style.width = `${this.#scale.width}px`;
    shade.style.borderLeftWidth = `${xOf(range.start)}px`;
    shade.style.borderRightWidth = `${this.#scale.width - xOf(range.end)}px`;
  }

  /** @param {PointerEvent} pointer */
  #xOfPointer(pointer) {
    return pointer.clientX - byId("axis-canvas").getBoundingClientRect().left;
  }

  /**
   * The range that the pointer has been dragged over. `null` if it is not being dragged.
   * @param {PointerEvent} pointer
   */
  #dragged(pointer) {
    const x = this.#xOfPointer(pointer);
    if (this.#dragStart === null || Math.abs(x - this.#dragStart) < SHORTEST_DRAG) return null;
    const [start, end] = [Math.min(x, this.#dragStart), Math.max(x, this.#dragStart)];
    return { start: this.#scale.timeAt(start), end: this.#scale.timeAt(end) };
  }

  /**
   * @param {PointerEvent} pointer
   * @returns {{ lines: string[], click?: Partial<State> } | null | undefined}
   */
  #itemUnder(pointer) {
    const x = this.#xOfPointer(pointer);
    if (this.#memory && pointer.target === byId("memory-canvas")) {
      return { lines: describeMemory(this.#memory, this.#scale, x) };
    }
    const isOverLanes = x >= 0 && pointer.clientY >= byId("lanes").getBoundingClientRect().top;
    return isOverLanes ? this.#list.rowAt(pointer.clientY)?.itemAt?.(this.#scale.timeAt(x)) : null;
  }

  /** @param {PointerEvent} pointer */
  #onPointerDown(pointer) {
    if (pointer.button !== 0 || !(pointer.target instanceof HTMLCanvasElement)) return;
    this.#dragStart = this.#xOfPointer(pointer);
    this.#plot.setPointerCapture(pointer.pointerId);
  }

  /** @param {PointerEvent} pointer */
  #onPointerMove(pointer) {
    const dragged = this.#dragged(pointer);
    if (dragged) this.#shade(dragged);
    const lines = dragged ? [formatDuration(dragged.end - dragged.start)] : this.#itemUnder(pointer)?.lines;
    if (lines) showTooltip(pointer, lines);
    else hideTooltip();
  }

  /** @param {PointerEvent} pointer */
  #onPointerUp(pointer) {
    if (this.#dragStart === null) return;
    const dragged = this.#dragged(pointer);
    this.#cancelDrag();
    if (dragged) this.#update({ time: wholeSteps(dragged, this.#span) });
    else this.#update(this.#itemUnder(pointer)?.click ?? { time: this.#state.window });
  }

  #cancelDrag() {
    this.#dragStart = null;
    this.#shade(this.#state.time);
  }
}
