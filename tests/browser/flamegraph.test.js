// The script of the SVG flame graph. precord.data is `on_a_runtime` of tests/e2e/crafted.rs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { launchChromium } from "./chromium.js";
import { run } from "./session.js";

const WIDTH = 1000;

test("a flame graph fills its window, zooms, opens its folds and searches", async (context) => {
  run("preport -o flame.svg");
  const browser = await launchChromium();
  context.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: WIDTH, height: 600 } });
  await page.goto(pathToFileURL("flame.svg").href);
  const boxes = (/** @type {string} */ label) => page.locator(`[data-label="${label}"] > rect:visible`);
  const percentOf = async (/** @type {string} */ label) =>
    Math.round((100 * ((await boxes(label).boundingBox())?.width ?? 0)) / WIDTH);
  const search = async (/** @type {string} */ text) => {
    page.once("dialog", (dialog) => dialog.accept(text));
    await page.keyboard.press("/");
    return (await page.locator("#controls").textContent()) ?? "";
  };

  assert.equal(await percentOf("serve"), 60);
  await boxes("serve").click();
  assert.deepEqual([await percentOf("std::sort"), await percentOf("[library frames]")], [67, 100]);
  assert.equal(await boxes("std::idle").count(), 0);
  await page.keyboard.press("Escape");
  assert.equal(await percentOf("std::idle"), 40);

  await boxes("[library frames]").click();
  assert.equal(await boxes("serve").count(), 2);
  await page.getByText("[Fold library frames]").click();
  assert.equal(await boxes("serve").count(), 1);

  assert.match(await search("serve|sort"), /Open library frames.*60\.0% matches/);
  assert.match(await search("join"), /Fold library frames.*60\.0% matches/);
  assert.equal(await page.locator("#all .found").count(), 2);
  assert.match(await search("operator["), / 0\.0% matches/);
});
