// The costs of functions, of their callers and callees, and of their source lines.

import { remembered } from "./remember.js";
import { NONE, ROOT } from "./tree.js";
/** @import { Periods, ProfileAnswer } from "./answer.js" */
/** @import { Func } from "./data.d.ts" */
/** @import { Tree } from "./tree.js" */

/**
 * @typedef {object} FunctionCost
 * @property {Func} func
 * @property {number} own
 * @property {number} total
 * @property {number} samples
 * @property {{ reason: string, period: number }[]} waits The parts of `own` that were waits.
 */

/** @typedef {{ func: Func, period: number }} Neighbour */

/**
 * The test for a search, which ignores case. An empty search matches every name.
 * @param {string} search
 */
export function matcherOf(search) {
  const wanted = search.trim().toLowerCase();
  return (/** @type {string} */ name) => name.toLowerCase().includes(wanted);
}

/**
 * The rows of `preport --sort dso,sym`, the busiest first.
 * @type {(answer: ProfileAnswer) => FunctionCost[]}
 */
export const functionCosts = remembered(({ tree, charged, samples, waits }) => {
  const { own, total } = tree.sumsByFunction(charged);
  const costOf = (/** @type {Func} */ func, /** @type {number} */ index) => ({
    func,
    own: own[index],
    total: total[index],
    samples: samples[index],
    waits: waits
      .filter((wait) => wait.own[index] > 0)
      .map((wait) => ({ reason: wait.reason, period: wait.own[index] })),
  });
  return tree.functions
    .map(costOf)
    .filter((row) => row.total > 0 && row.func.kind !== "truncated")
    .sort((a, b) => b.own - a.own || b.total - a.total);
});

/**
 * Why a function waited, the main reason first. A reason has its share of the function's own cost, unless it is all.
 * @param {FunctionCost} cost
 */
export function describeWaits({ waits, own }) {
  const shares = waits.map(({ reason, period }) => ({ reason, share: Math.round((100 * period) / own) }));
  return shares
    .filter(({ share }) => share > 0)
    .sort((a, b) => b.share - a.share)
    .map(({ reason, share }) => (share === 100 ? reason : `${reason} ${share}%`))
    .join(", ");
}

/**
 * The period of the stacks that have a function which passes the test.
 * @param {Tree} tree
 * @param {Periods} periods
 * @param {(func: Func) => boolean} test
 */
export function periodThrough(tree, periods, test) {
  return tree.outermostNodes(test).reduce((sum, node) => sum + periods.total[node], 0);
}

/**
 * The rows of `preport callers NAME`. Functions with the same name count as one.
 * @param {ProfileAnswer} answer
 * @param {string} name
 */
export function neighboursOf({ tree, charged }, name) {
  const lastWithName = new Map(tree.functions.map((func, index) => [func.name, index]));
  const keyOfFunction = tree.functions.map((func) => lastWithName.get(func.name) ?? NONE);
  const keyAt = (/** @type {number} */ node) => (node === ROOT ? NONE : keyOfFunction[tree.func[node]]);
  const target = lastWithName.get(name);
  const isTarget = (/** @type {number} */ node) => keyAt(node) === target;

  const calls = tree.outermostNodes((func) => func.name === name);

  /** @type {(keyOf: (node: number) => number) => Neighbour[]} */
  const heaviestFirst = (keyOf) => {
    const periods = tree.totalsByKey(charged.total, calls, tree.functions.length, keyOf);
    const all = tree.functions.flatMap((func, index) => (periods[index] > 0 ? { func, period: periods[index] } : []));
    return all.sort((a, b) => b.period - a.period);
  };
  return {
    total: calls.reduce((sum, node) => sum + charged.total[node], 0),
    callers: heaviestFirst((node) =>
      isTarget(node) && !isTarget(tree.parent[node]) ? keyAt(tree.parent[node]) : NONE,
    ),
    callees: heaviestFirst((node) => (!isTarget(node) && isTarget(tree.parent[node]) ? keyAt(node) : NONE)),
  };
}

/**
 * The rows of `preport annotate NAME` that have samples, for the files whose text the page has.
 * @param {ProfileAnswer} answer
 * @param {string} name
 */
export function lineCosts({ tree, form, charged }, name) {
  const isTarget = tree.functions.map((func) => func.name === name);
  const lineAt = (/** @type {number} */ node) => (isTarget[tree.func[node]] ? (form.line[node] ?? 0) - 1 : NONE);
  const totals = tree.totalsByKey(charged.total, [ROOT], form.lines.length, lineAt);
  const rows = form.lines.map((line, index) => ({ ...line, own: 0, total: totals[index] }));
  for (let node = 1; node < tree.size; node++) {
    if (lineAt(node) !== NONE) rows[lineAt(node)].own += charged.own[node];
  }
  return rows.filter((row) => row.total > 0);
}
