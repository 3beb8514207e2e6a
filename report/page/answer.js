// Adds up the samples that the state picks. Every view is drawn from the answer.

import { remembered } from "./remember.js";
import { ROOT, treeOf } from "./tree.js";
/** @import { Comparison, DiffGraph, DiffReport, Forms, Func, Heading, Measure } from "./data.d.ts" */
/** @import { ProfileForm, ProfileReport, Report, Series } from "./data.d.ts" */
/** @import { State } from "./state.js" */
/** @import { Tree } from "./tree.js" */

/** @typedef {{ own: Float64Array, total: Float64Array }} Periods By node. */

/**
 * The stacks of a top-down flame graph.
 * @typedef {{ tree: Tree, periods: Periods, differences?: DiffGraph }} Graph
 */

/**
 * @typedef {object} AnswerBase
 * @property {Measure} measure
 * @property {Heading} heading
 * @property {Func[]} functions
 * @property {Graph} unfolded
 * @property {Graph | null} folded With the runs of library frames folded, if there are any.
 * @property {number} whole The period that counts as 100%.
 */

/**
 * @typedef {object} ProfileParts
 * @property {"profile"} kind
 * @property {ProfileReport} report
 * @property {ProfileForm} form
 * @property {Series[]} series Those of the event, for every thread and time.
 * @property {Tree} tree
 * @property {Periods} charged For all views but the top-down flame graph.
 * @property {Float64Array} samples By function.
 * @property {{ reason: string, own: Float64Array }[]} waits For each reason to wait, the time by function.
 */

/** @typedef {AnswerBase & ProfileParts} ProfileAnswer */
/** @typedef {AnswerBase & { kind: "diff", comparison: Comparison }} DiffAnswer */
/** @typedef {ProfileAnswer | DiffAnswer} Answer */

/**
 * @template Form
 * @param {Forms<Form>} forms
 * @param {State} state
 */
function chosenForm(forms, state) {
  return /** @type {Form} */ (state.myCode ? forms.myCode : forms.allCode);
}

/**
 * The series that count for an event.
 * @type {(report: ProfileReport, event: number, hidesIdle: boolean) => Series[]}
 */
const seriesOf = remembered((report, event, hidesIdle) =>
  report.series.filter((series) => series.events.includes(event) && !(hidesIdle && series.isIdle)),
);

/**
 * Adds the entries from one step up to another.
 * @param {{ periods: Float64Array, samples: Float64Array }} sums By stack.
 * @param {Series} series
 * @param {number} firstStep
 * @param {number} endStep
 */
function addSteps(sums, { step, stack, period, samples }, firstStep, endStep) {
  for (let entry = 0; entry < stack.length && step[entry] < endStep; entry++) {
    if (step[entry] < firstStep) continue;
    sums.periods[stack[entry]] += period[entry];
    sums.samples[stack[entry]] += samples[entry];
  }
}

/**
 * By stack: the periods and the numbers of the picked samples among these series.
 * @param {Series[]} allSeries
 * @param {ProfileReport} report
 * @param {State} state
 */
function sumsByStack(allSeries, report, state) {
  const stackCount = chosenForm(report.forms, state).drawn.length;
  const sums = { periods: new Float64Array(stackCount), samples: new Float64Array(stackCount) };
  const tids = new Set(state.tids);
  const interval = report.span?.interval ?? 1;
  const firstStep = state.time ? Math.floor(state.time.start / interval) : 0;
  const endStep = state.time ? Math.ceil(state.time.end / interval) : Infinity;
  for (const series of allSeries) {
    if (tids.size === 0 || tids.has(report.threads[series.thread].tid)) addSteps(sums, series, firstStep, endStep);
  }
  return sums;
}

/**
 * @param {Tree} tree
 * @param {Float64Array} own
 * @returns {Graph}
 */
function graphOf(tree, own) {
  return { tree, periods: { own, total: tree.totals(own) } };
}

/**
 * Moves sums from stacks to nodes or to functions.
 * @param {Float64Array} byStack
 * @param {number} count
 * @param {(stack: number) => number} indexOf
 */
function regrouped(byStack, count, indexOf) {
  const sums = new Float64Array(count);
  for (let stack = 0; stack < byStack.length; stack++) sums[indexOf(stack)] += byStack[stack];
  return sums;
}

/**
 * @param {ProfileReport} report
 * @param {State} state
 * @returns {ProfileAnswer}
 */
function profileAnswer(report, state) {
  const form = chosenForm(report.forms, state);
  const tree = treeOf(form.tree, form.functions);
  const { heading, unsampled } = form.byEvent[state.event];
  const series = seriesOf(report, state.event, state.hidesIdle);
  const sums = sumsByStack(series, report, state);

  // The drawn, counted and charged nodes are often the same array, and their sums are then worked out once.
  const graphAt = remembered((/** @type {number[]} */ nodeOfStack) => {
    const own = regrouped(sums.periods, tree.size, (stack) => nodeOfStack[stack]);
    // The time without samples has no thread and no moment, so it counts only while nothing is picked.
    if (state.tids.length === 0 && !state.time) {
      for (const { node, period } of unsampled) own[node] += period;
    }
    return graphOf(tree, own);
  });
  const [unfolded, counted, charged] = [form.drawn, form.counted, form.charged].map((nodes) => graphAt(nodes));
  const foldedTree = form.foldDistance.length > 0 ? treeOf(form.tree, form.functions, form.foldDistance) : null;

  const byFunction = (/** @type {Float64Array} */ byStack) =>
    regrouped(byStack, form.functions.length, (stack) => tree.func[form.charged[stack]]);
  const waits = [...new Set(series.flatMap(({ reason }) => reason ?? []))].map((reason) => {
    const ofReason = series.filter((one) => one.reason === reason);
    return { reason, own: byFunction(sumsByStack(ofReason, report, state).periods) };
  });
  return {
    kind: "profile",
    report,
    form,
    measure: report.events[state.event],
    heading,
    tree,
    functions: form.functions,
    unfolded,
    folded: foldedTree && graphOf(foldedTree, unfolded.periods.own),
    charged: { own: charged.periods.own, total: counted.periods.total },
    series,
    waits,
    samples: byFunction(sums.samples),
    whole: unfolded.periods.total[ROOT],
  };
}

/**
 * @param {DiffReport} report
 * @param {State} state
 * @returns {DiffAnswer}
 */
function diffAnswer(report, state) {
  const comparison = chosenForm(report.forms, state)[state.event];
  const { heading, functions } = comparison;
  const withDifferences = (/** @type {DiffGraph} */ graph) => ({
    ...graphOf(treeOf(graph.tree, functions), Float64Array.from(graph.own)),
    differences: graph,
  });
  const unfolded = withDifferences(comparison.unfolded);
  const folded = comparison.folded && withDifferences(comparison.folded);
  const whole = unfolded.periods.total[ROOT];
  return { kind: "diff", comparison, measure: report.events[state.event], heading, functions, unfolded, folded, whole };
}

/**
 * @param {Report} report
 * @param {State} state
 * @returns {Answer}
 */
export function answerOf(report, state) {
  return report.kind === "diff" ? diffAnswer(report, state) : profileAnswer(report, state);
}

/**
 * Two states with the same key have the same answer.
 * @param {State} state
 */
export function answerKey(state) {
  return JSON.stringify([state.event, state.myCode, state.hidesIdle, state.tids, state.time]);
}
