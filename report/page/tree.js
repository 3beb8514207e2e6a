// A prefix tree of stacks, and the sums over it that every view needs.

/** @import { Func, TreeData } from "./data.d.ts" */

export const ROOT = 0;
/** Stands for no node, no line and no key. */
export const NONE = -1;

export class Tree {
  /**
   * @param {TreeData} data
   * @param {Func[]} functions
   * @param {number[]} foldDistance With this, a node that follows a folded run is a child of the run's caller.
   */
  constructor(data, functions, foldDistance) {
    this.functions = functions;
    this.runFunction = functions.findIndex((func) => func.kind === "library-run");
    this.func = data.func;
    this.size = data.func.length;
    this.parent = new Int32Array(this.size);
    this.firstChild = new Int32Array(this.size).fill(NONE);
    this.nextSibling = new Int32Array(this.size).fill(NONE);
    /** By node: 0 unless it follows a folded run. */
    this.foldDistance = new Int32Array(this.size);
    this.foldDistance.set(foldDistance);
    for (let node = 1; node < this.size; node++) {
      const parent = node - (this.foldDistance[node] || data.parentDistance[node]);
      this.parent[node] = parent;
      this.nextSibling[node] = this.firstChild[parent];
      this.firstChild[parent] = node;
    }
  }

  /**
   * By node: its own period, and those of all the nodes under it.
   * @param {ArrayLike<number>} own
   */
  totals(own) {
    const total = new Float64Array(own);
    for (let node = this.size - 1; node > ROOT; node--) total[this.parent[node]] += total[node];
    return total;
  }

  /**
   * By node: 1 if its stack has a function that passes the test.
   * @param {(func: Func) => boolean} test
   */
  stacksThrough(test) {
    const passes = this.functions.map(test);
    const isThrough = new Uint8Array(this.size);
    for (let node = 1; node < this.size; node++) {
      isThrough[node] = passes[this.func[node]] ? 1 : isThrough[this.parent[node]];
    }
    return isThrough;
  }

  /**
   * By key: the sum of the totals of the nodes that have that key. A node under another with the same key is skipped,
   * so that recursion counts once.
   * @param {Float64Array} total
   * @param {number} keyCount
   * @param {(node: number) => number} keyOf `NONE` for a node that does not count.
   */
  totalsByKey(total, keyCount, keyOf) {
    const sums = new Float64Array(keyCount);
    // By key: the outermost node on the current path that has it.
    const outermost = new Int32Array(keyCount).fill(NONE);
    let node = this.firstChild[ROOT];
    while (node > ROOT) {
      if (total[node] > 0) {
        const key = keyOf(node);
        if (key !== NONE && outermost[key] === NONE) {
          outermost[key] = node;
          sums[key] += total[node];
        }
        if (this.firstChild[node] !== NONE) {
          node = this.firstChild[node];
          continue;
        }
      }
      // Leave this node, and each ancestor of which it is the last descendant.
      for (; node !== ROOT; node = this.parent[node]) {
        const key = keyOf(node);
        if (key !== NONE && outermost[key] === node) outermost[key] = NONE;
        if (this.nextSibling[node] !== NONE) {
          node = this.nextSibling[node];
          break;
        }
      }
    }
    return sums;
  }
}

/** @type {WeakMap<TreeData | number[], Tree>} */
const builtTrees = new WeakMap();

/**
 * Each tree is built once.
 * @param {TreeData} data
 * @param {Func[]} functions
 * @param {number[]} [foldDistance]
 */
export function treeOf(data, functions, foldDistance) {
  const tree = builtTrees.get(foldDistance ?? data) ?? new Tree(data, functions, foldDistance ?? []);
  builtTrees.set(foldDistance ?? data, tree);
  return tree;
}
