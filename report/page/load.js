// Unpacks the data, which is gzipped JSON in base64.

import { byId } from "./dom.js";
/** @import { ProfileReport, Report } from "./data.d.ts" */

/**
 * Turns the differences between numbers into the numbers.
 * @param {number[]} column
 */
function accumulate(column) {
  for (let index = 1; index < column.length; index++) column[index] += column[index - 1];
}

/**
 * Adds to each number its distance. Without any distances, the result is the same array.
 * @param {number[]} column
 * @param {number[]} distances
 */
function moved(column, distances) {
  return distances.length === 0 ? column : column.map((number, index) => number + (distances[index] ?? 0));
}

/** @param {ProfileReport} report */
function restoreColumns({ series, forms }) {
  for (const { step, stack } of series) {
    accumulate(step);
    accumulate(stack);
  }
  for (const form of [forms.allCode, forms.myCode]) {
    if (!form) continue;
    accumulate(form.drawn);
    form.counted = moved(form.drawn, form.counted);
    form.charged = moved(form.counted, form.charged);
  }
}

export async function loadReport() {
  const text = atob(byId("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  /** @type {Report} */
  const report = await new Response(json).json();
  if (report.kind === "profile") restoreColumns(report);
  return report;
}
