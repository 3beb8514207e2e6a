// Compares the page with the CSV of the command at its foot.
// precord.data is a recording of testdata/workloads/markers.c, with two events and blocked time.

import assert from "node:assert/strict";
import { test } from "node:test";
import { csv, open, sidebarShares, tableRows } from "./session.js";
/** @import { Page } from "playwright-core" */

/** Every row of a table is in view. */
const TALL = { viewport: { width: 1400, height: 16000 } };

/**
 * The page has two decimals, and CSV has four.
 * @param {string | null | undefined} shown
 * @param {string} exact
 * @param {string} what
 */
function assertSameShare(shown, exact, what) {
  assert.ok(Math.abs(parseFloat(shown || "0") - Number(exact)) <= 0.0051, `${what}: ${shown} is not ${exact}`);
}

/** @param {Page} page */
async function assertTableIsCsv(page) {
  const command = await page.innerText("#command");
  const expected = csv(command).filter((row) => Number(row.total_percent) > 0 || Number(row.period) > 0);
  const rows = await tableRows(page);
  assert.ok(expected.length > 0, command);
  for (const { sym, dso, samples, self_percent, total_percent } of expected) {
    const row = rows.find(({ name, binary }) => name === sym && binary === dso);
    assert.ok(row, `${command}: ${sym} is missing`);
    assertSameShare(row.self, self_percent, `${command}: ${sym}`);
    assertSameShare(row.total, total_percent, `${command}: ${sym}`);
    if (row.samples) assert.equal(row.samples.replaceAll(",", ""), samples);
  }
  const names = csv(command).map((row) => row.sym);
  assert.deepEqual(
    rows.filter((row) => !names.includes(row.name)),
    [],
  );
}

test("the table is the CSV for every event, with my code and without, and for a picked time", async () => {
  const page = await open("preport", "view=functions", TALL);
  const events = await page.locator("#event option").allTextContents();
  assert.deepEqual(events, ["cpu-clock", "faults", "off-cpu", "wall"]);
  for (const event of events) {
    await page.selectOption("#event", event);
    for (const isMyCode of [false, true]) {
      await page.setChecked("#my-code", isMyCode);
      await assertTableIsCsv(page);
    }
  }
  await page.check("#hide-idle");
  await assertTableIsCsv(page);
  await page.uncheck("#hide-idle");
  await page.fill("#from", "0.2345");
  await page.fill("#to", "0.62");
  await page.click("#lanes .lane-title >> nth=0");
  assert.match(await page.innerText("#command"), /--tid \d+ --time 0\.23\d*\.\.0\.62 /);
  await assertTableIsCsv(page);
});

test("filters on the command line and picks in the page combine", async () => {
  for (const filters of [
    "--tid 101,102 --time 0.6005..1.9",
    "--focus walk --hide hash",
    "--comm worker-1 --children",
  ]) {
    for (const picks of ["", "&tid=101&time=0..1.2"]) {
      await assertTableIsCsv(await open(`preport service.data ${filters}`, `view=functions${picks}`));
    }
  }
});

test("callers and callees are those of `preport callers`", async () => {
  for (const [options, name] of [
    ["service.data", "walk"],
    ["--event wall", "main"],
    ["--my-code", "spin"],
  ]) {
    const page = await open(`preport ${options}`, `function=${name}`);
    const rows = csv(`preport callers ${name} ${options}`);
    for (const relation of /** @type {const} */ (["caller", "callee"])) {
      const shares = await sidebarShares(page, `${relation}s`);
      const expected = rows.filter((row) => row.relation === relation);
      assert.deepEqual(Object.keys(shares).sort(), expected.map((row) => row.sym).sort());
      for (const row of expected) assertSameShare(shares[row.sym], row.percent_of_function, row.sym);
    }
    assert.ok(rows.some((row) => row.relation === "caller"));
  }
});

test("source lines are those of `preport annotate`", async () => {
  const page = await open("preport --with-code --time 0..0.6", "view=source&function=spin");
  const lines = await page.$$eval("#source tr:has(td)", (rows) =>
    rows.map((row) => [...row.children].map((cell) => cell.textContent)),
  );
  const expected = csv("preport annotate spin --time 0..0.6 --percentage relative");
  assert.deepEqual(
    lines.map(([, , number, text]) => [number, text]),
    expected.map((row) => [row.line, row.source]),
  );
  lines.forEach(([own, total, number], index) => {
    assertSameShare(own, expected[index].self_percent, `line ${number}`);
    assertSameShare(total, expected[index].total_percent, `line ${number}`);
  });
  assert.match(await page.innerText("#source .hottest"), /volatile int i/);
  assert.match(await (await open("preport", "view=source")).innerText("#source"), /--with-code/);
});
