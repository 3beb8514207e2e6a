// precord.data is a heap profile of `heap phases`: `load` holds 60 MiB and frees it, and then `serve` keeps 20 MiB.

import assert from "node:assert/strict";
import { test } from "node:test";
import { csv, open, pointIn, tableRows, tooltipAt } from "./session.js";

test("the memory lane gives the live heap at the time under the pointer", async () => {
  const page = await open("preport");
  assert.equal(await page.textContent("#heap-peak"), "up to 62.9 MB");
  const end = Number(await page.getAttribute("#to", "placeholder"));
  const steps = csv("preport timeline").filter((row) => row.event === "live-heap");
  for (const [megabytes, text] of /** @type {const} */ ([
    [63, "Live heap: 62.9 MB"],
    [21, "Live heap: 21.0 MB"],
  ])) {
    const phase = steps.filter((row) => Math.round(Number(row.period) / 1e6) === megabytes);
    const middle = Number(phase[phase.length >> 1].start);
    const lines = await tooltipAt(page, await pointIn(page, "#memory-canvas", middle / end));
    assert.equal(lines[0], text);
  }
});

test("the functions are those that hold memory at the chosen moment", async () => {
  for (const [command, holder] of [
    ["preport", "serve"],
    ["preport --at peak", "load"],
  ]) {
    const page = await open(command, "view=functions");
    assert.equal((await tableRows(page))[0].name, holder);
  }
});
