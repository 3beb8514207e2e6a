// A prefix tree of stacks, and the sums over it that every view needs.

/** @import { Func, TreeData } from "./data.d.ts" */

export const ROOT = 0;
/** Stands for no node, no line and no key. */
export const NONE = -1;

export class Tree {
  /** By node: 1 unless an ancestor has the same function. @type {Uint8Array | null} */
  #isOutermost = null;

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
    const passes = Uint8Array.from(this.functions, (func) => Number(test(func)));
    const isThrough = new Uint8Array(this.size);
    for (let node = 1; node < this.size; node++) {
      isThrough[node] = passes[this.func[node]] | isThrough[this.parent[node]];
    }
    return isThrough;
  }

  /**
   * The nodes whose function passes the test, without those that are under another such node.
   * @param {(func: Func) => boolean} test
   */
  outermostNodes(test) {
    const isThrough = this.stacksThrough(test);
    const nodes = [];
    for (let node = 1; node < this.size; node++) {
      if (isThrough[node] > isThrough[this.parent[node]]) nodes.push(node);
    }
    return nodes;
  }

  /**
   * Visits each node that has a key, unless it is under a node with the same key. So recursion counts once.
   * @param {number[]} tops These nodes and those under them are searched. None may be under another.
   * @param {number} keyCount
   * @param {(node: number) => number} keyOf `NONE` for a node that has no key.
   * @param {(node: number, key: number) => void} visit
   */
  visitOutermost(tops, keyCount, keyOf, visit) {
    const isOnPath = new Uint8Array(keyCount);
    // A depth-first walk. It does not recurse, because stacks can be thousands deep.
    const toEnter = [...tops];
    const keysOnPath = [];
    while (toEnter.length > 0) {
      const node = /** @type {number} */ (toEnter.pop());
      if (node === NONE) {
        isOnPath[/** @type {number} */ (keysOnPath.pop())] = 0;
        continue;
      }
      const key = keyOf(node);
      if (key !== NONE && isOnPath[key] === 0) {
        isOnPath[key] = 1;
        visit(node, key);
        keysOnPath.push(key);
        // This comes off after the node's descendants, and then takes its key off the path.
        toEnter.push(NONE);
      }
      for (let child = this.firstChild[node]; child !== NONE; child = this.nextSibling[child]) toEnter.push(child);
    }
  }

  /**
   * By key: the totals of the nodes that `visitOutermost` visits.
   * @param {Float64Array} total
   * @param {number[]} tops
   * @param {number} keyCount
   * @param {(node: number) => number} keyOf
   */
  totalsByKey(total, tops, keyCount, keyOf) {
    const sums = new Float64Array(keyCount);
    this.visitOutermost(tops, keyCount, keyOf, (node, key) => (sums[key] += total[node]));
    return sums;
  }

  /**
   * By function: its own period, and its total, in which recursion counts once.
   * @param {{ own: Float64Array, total: Float64Array }} byNode
   */
  sumsByFunction(byNode) {
    const isOutermost = (this.#isOutermost ??= this.#findOutermost());
    const [own, total] = [0, 1].map(() => new Float64Array(this.functions.length));
    for (let node = 1; node < this.size; node++) {
      own[this.func[node]] += byNode.own[node];
      total[this.func[node]] += isOutermost[node] * byNode.total[node];
    }
    return { own, total };
  }

  #findOutermost() {
    const isOutermost = new Uint8Array(this.size);
    const functionAt = (/** @type {number} */ node) => (node === ROOT ? NONE : this.func[node]);
    this.visitOutermost([ROOT], this.functions.length, functionAt, (node) => (isOutermost[node] = 1));
    return isOutermost;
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
