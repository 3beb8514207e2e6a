// In precord.data a shell runs a short `sleep`, and then a subshell with `sleep 0.5` beside another short `sleep`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { csv, open, pointIn, sidebarShares, tableRows, tooltipAt } from "./session.js";

const processes = csv("preport processes");

test("the lanes are the rows of `preport processes`, with the critical chain marked", async () => {
  const page = await open("preport --with-args");
  assert.equal(processes.length, 5);
  assert.ok(await page.isVisible("#legend-critical"));
  for (const [index, { comm, pid, command, is_critical }] of processes.entries()) {
    assert.match(await page.innerText(`#lanes-${index}`), new RegExp(`^${comm}\\s+${pid}\\s`));
    const tooltip = await tooltipAt(page, await pointIn(page, `#lanes-${index} canvas`, 0.5));
    assert.equal(tooltip[0], command || comm);
    assert.equal(String(tooltip.join().includes("critical chain")), is_critical);
  }
});

test("a process has only its name, unless the page may have arguments", async () => {
  const page = await open("preport");
  assert.equal((await tooltipAt(page, await pointIn(page, "#lanes-0 canvas", 0.5)))[0], "sh");
});

test("a click on a process picks its descendants too", async () => {
  const page = await open("preport --event wall");
  const subshell = processes.findIndex((row) => row.comm === "sh" && row.depth === "1");
  await page.click(`#lanes-${subshell} .lane-title`);
  const tids = `${processes[subshell].pid},${processes[subshell + 1].pid}`;
  assert.ok((await page.innerText("#command")).includes(`--tid ${tids} `));
  await page.selectOption("#lane-kind", "Threads");
  assert.equal(await page.locator("#lanes [aria-selected=true]").count(), 2);
  assert.ok(await page.isHidden("#legend-critical"));
});

test("waits have the reasons of the CSV, and the idle ones can be hidden", async () => {
  const page = await open("preport --event off-cpu", "view=functions");
  const waits = csv("preport --event off-cpu --sort sym,reason");
  const [sleep, child] = ["sleep", "child"].map((reason) => waits.find((row) => row.reason === reason)?.sym ?? "");
  const rows = await tableRows(page);
  assert.match(rows.find((row) => row.name === sleep)?.reason ?? "", /^sleep/);
  assert.match(rows.find((row) => row.name === child)?.reason ?? "", /^child/);
  await page.check("#hide-idle");
  assert.ok(parseFloat((await sidebarShares(page, "busiest"))[child] ?? "0") < 1);
});
