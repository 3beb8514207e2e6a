// From old.data to new.data, `parse` grows from 400 to 800 ms, `hash` shrinks from 900 to 500 ms, and `log` stays.

import assert from "node:assert/strict";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { csv, flameColour, flamePoint, open, run, tableRows, tooltipAt, visit } from "./session.js";

test("the rows are those of the CSV", async () => {
  const page = await open("preport diff old.data new.data");
  const milliseconds = (/** @type {string} */ nanoseconds) => Math.round(Number(nanoseconds) / 1e6);
  const expected = csv(await page.innerText("#command")).map((row) => [
    row.sym,
    ...[row.old_period, row.new_period, row.change, row.change_low, row.change_high].map(milliseconds),
  ]);
  const rows = (await tableRows(page)).map((row) => [
    row.name,
    ...[row.old, row.new, row.change, ...row.between.split(" and ")].map((text) => Math.round(parseFloat(text))),
  ]);
  assert.deepEqual(rows, expected);
  assert.match(await page.innerText("#table-remark"), /^2 of 3 functions/);
  await page.selectOption("#event", "page-faults");
  assert.deepEqual(
    (await tableRows(page)).map((row) => [row.name, row.change]),
    [["touch", "+400"]],
  );
});

test("the flame graph is red for growth, blue for shrinkage, and grey within noise", async () => {
  const page = await open("preport diff old.data new.data", "view=top-down");
  const [hash, parse, log] = [
    await flameColour(page, 2, 0.3),
    await flameColour(page, 2, 0.7),
    await flameColour(page, 2, 0.98),
  ];
  assert.ok(hash.blue > hash.red + 50 && parse.red > parse.blue + 50 && Math.abs(log.red - log.blue) < 10);
  const tooltip = await tooltipAt(page, await flamePoint(page, 2, 0.7));
  assert.match(tooltip.join("; "), /^parse; 400 ms → 800 ms; \+400 ms, between \+\d+ ms and \+\d+ ms$/);
});

test("a failed --fail-above still writes the page, with its verdict", async () => {
  const url = String(pathToFileURL("failed.html"));
  assert.throws(() => run("preport diff old.data new.data --fail-above 5 -o failed.html 2>&1"), { status: 3 });
  assert.match(await (await visit(url)).innerText("#summary"), /failed: parse grew/);
});
