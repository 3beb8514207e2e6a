// The boxes of a flame graph, and where they go. A box's children are worked out only when they come into view.

import { NONE, ROOT } from "./tree.js";
/** @import { Periods } from "./answer.js" */
/** @import { Tree } from "./tree.js" */

/**
 * @typedef {object} Box
 * @property {number} func An index into the tree's functions, or `NONE` for the box of everything.
 * @property {number} node Its node, in the graph of a diff. The boxes of other graphs can have many nodes.
 * @property {number} period
 * @property {() => Box[]} children
 */

/**
 * @typedef {object} PlacedBox
 * @property {Box} box
 * @property {PlacedBox | null} parent
 * @property {number} depth
 * @property {number} x
 * @property {number} width
 */

/** A narrower box is not drawn. In pixels. */
const NARROWEST_BOX = 0.5;

/**
 * A box for each function that these nodes have. Where runs are folded, siblings can have the same function.
 * @param {Tree} tree
 * @param {Float64Array} total
 * @param {number[]} nodes
 * @returns {Box[]}
 */
function functionBoxes(tree, total, nodes) {
  /** @type {Map<number, number[]>} */
  const groups = new Map();
  for (const node of nodes) {
    if (!groups.has(tree.func[node])) groups.set(tree.func[node], []);
    groups.get(tree.func[node])?.push(node);
  }
  return [...groups].map(([func, group]) => ({
    func,
    node: group[0],
    period: group.reduce((sum, node) => sum + total[node], 0),
    children: () => calleeBoxes(tree, total, group),
  }));
}

/**
 * The boxes of these nodes' children. Those that follow a folded run go under one box for the run.
 * @param {Tree} tree
 * @param {Float64Array} total
 * @param {number[]} parents
 */
function calleeBoxes(tree, total, parents) {
  const [direct, afterRun] = /** @type {number[][]} */ ([[], []]);
  for (const parent of parents) {
    for (let child = tree.firstChild[parent]; child !== NONE; child = tree.nextSibling[child]) {
      if (total[child] > 0) (tree.foldDistance[child] === 0 ? direct : afterRun).push(child);
    }
  }
  const boxes = functionBoxes(tree, total, direct);
  if (afterRun.length > 0) {
    const period = afterRun.reduce((sum, node) => sum + total[node], 0);
    boxes.push({ func: tree.runFunction, node: NONE, period, children: () => functionBoxes(tree, total, afterRun) });
  }
  return boxes;
}

/**
 * @param {Tree} tree
 * @param {Periods} periods
 * @returns {Box}
 */
export function topDownBox(tree, { total }) {
  return { func: NONE, node: ROOT, period: total[ROOT], children: () => calleeBoxes(tree, total, [ROOT]) };
}

/**
 * A box for each function that these nodes have. Each box's children are its nodes' callers.
 * @param {Tree} tree
 * @param {number[]} nodes
 * @param {number[]} periods One for each of the nodes.
 * @returns {Box[]}
 */
function callerBoxes(tree, nodes, periods) {
  /** @type {Map<number, { period: number, callers: number[], periods: number[] }>} */
  const groups = new Map();
  for (let index = 0; index < nodes.length; index++) {
    const node = nodes[index];
    if (node === ROOT) continue;
    let group = groups.get(tree.func[node]);
    if (!group) {
      group = { period: 0, callers: [], periods: [] };
      groups.set(tree.func[node], group);
    }
    group.period += periods[index];
    group.callers.push(tree.parent[node]);
    group.periods.push(periods[index]);
  }
  return [...groups].map(([func, group]) => ({
    func,
    node: NONE,
    period: group.period,
    children: () => callerBoxes(tree, group.callers, group.periods),
  }));
}

/**
 * @param {Tree} tree
 * @param {Periods} periods
 * @returns {Box}
 */
export function bottomUpBox(tree, { own, total }) {
  const innermost = [];
  for (let node = 1; node < tree.size; node++) {
    if (own[node] > 0) innermost.push(node);
  }
  const periods = innermost.map((node) => own[node]);
  const boxes = callerBoxes(tree, innermost, periods);
  return { func: NONE, node: NONE, period: total[ROOT], children: () => [...boxes] };
}

export class FlameLayout {
  /**
   * @param {Box} root
   * @param {number[]} zoom The functions on the way to the box that fills the width. It is followed as far as it fits.
   * @param {number} width
   */
  constructor(root, zoom, width) {
    /** @type {PlacedBox} */
    this.zoomed = { box: root, parent: null, depth: 0, x: 0, width };
    /** By depth, and then from left to right. */
    this.rows = [[this.zoomed]];
    for (const func of zoom) {
      const box = this.zoomed.box.children().find((child) => child.func === func);
      if (!box) break;
      this.zoomed = { box, parent: this.zoomed, depth: this.rows.length, x: 0, width };
      this.rows.push([this.zoomed]);
    }
  }

  /**
   * Lays out rows until there are this many, or the graph ends. Among siblings, the widest comes first.
   * @param {number} rowCount
   */
  extendTo(rowCount) {
    const scale = this.zoomed.width / this.zoomed.box.period;
    while (this.rows.length < rowCount) {
      const row = [];
      for (const parent of this.rows[this.rows.length - 1]) {
        let x = parent.x;
        for (const box of parent.box.children().sort((a, b) => b.period - a.period || a.func - b.func)) {
          const width = box.period * scale;
          if (width < NARROWEST_BOX) break;
          row.push({ box, parent, depth: parent.depth + 1, x, width });
          x += width;
        }
      }
      if (row.length === 0) return;
      this.rows.push(row);
    }
  }

  /**
   * @param {number} depth
   * @param {number} x
   */
  boxAt(depth, x) {
    return this.rows[depth]?.find((placed) => placed.x <= x && x < placed.x + placed.width);
  }

  /**
   * The box that an arrow key leads to, if there is one.
   * @param {PlacedBox} from
   * @param {string} key
   */
  neighbour(from, key) {
    this.extendTo(from.depth + 2);
    const row = this.rows[from.depth];
    if (key === "ArrowLeft") return row[row.indexOf(from) - 1];
    if (key === "ArrowRight") return row[row.indexOf(from) + 1];
    if (key === "ArrowUp") return from.parent;
    return this.rows[from.depth + 1]?.find((placed) => placed.parent === from);
  }
}

/**
 * The value of `State.zoom` that makes this box fill the width.
 * @param {PlacedBox} placed
 */
export function zoomPathTo(placed) {
  const path = [];
  for (let step = placed; step.parent; step = step.parent) path.push(step.box.func);
  return path.reverse();
}
