// precord.data is a recording of testdata/workloads/markers.c. The files of markers have been deleted.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open, pointIn, tableRows, tooltipAt } from "./session.js";
/** @import { Page } from "playwright-core" */

/**
 * The total share of a function in what is picked.
 * @param {Page} page
 * @param {string} name
 */
async function totalOf(page, name) {
  await page.click("#tab-functions");
  return parseFloat((await tableRows(page)).find((row) => row.name === name)?.total ?? "0");
}

test("each marker is listed under the thread that wrote it", async () => {
  const page = await open("preport", "view=markers&sort=-start");
  const rows = await tableRows(page);
  assert.deepEqual(
    rows.map((row) => row.name),
    ["load the <b>file</b>", "render", "render", "render", "upload"],
  );
  assert.equal(new Set(rows.slice(0, 4).map((row) => row.thread)).size, 1);
  assert.notEqual(rows[4].thread, rows[0].thread);
});

test("a click on a marker's row picks what ran during it", async () => {
  const page = await open("preport --my-code", "view=markers");
  await page.click("#table-rows >> text=render >> nth=1");
  // A marker is widened to whole steps, which can take in a few samples at either end.
  assert.ok((await totalOf(page, "render")) > 90);
});

test("a marker in the timeline has a tooltip, and a click picks it", async () => {
  const page = await open("preport --my-code", "view=markers&sort=-start");
  const [, second] = await tableRows(page);
  const end = Number(await page.getAttribute("#to", "placeholder"));
  const point = await pointIn(page, "#lanes-1 canvas", (parseFloat(second.start) - 0.1) / end);
  assert.equal((await tooltipAt(page, point))[0], "load the <b>file</b>");
  await page.mouse.click(...point);
  assert.ok((await totalOf(page, "load")) > 90);
});
