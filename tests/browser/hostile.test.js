// In precord.data, the names of the program, the events, the thread and the functions all try to be markup.

import assert from "node:assert/strict";
import { test } from "node:test";
import { flamePoint, open, problems, tableRows, tooltipAt, visit } from "./session.js";

const MARKUP = "</script><img src=x onerror=alert(1)><!--";
const NAMES = [MARKUP, "a\\x1b[2J\\u{202e}b", "__proto__", "#view=source&x=%zz", "long".repeat(4000)];

test("names are shown as they are, and survive the URL", async () => {
  const page = await open("preport");
  assert.equal((await tooltipAt(page, await flamePoint(page, 2, 0.1)))[0], MARKUP);
  assert.deepEqual(await page.locator("#event option").allTextContents(), [MARKUP, "__proto__"]);
  assert.equal(await page.innerText("#lanes .lane-name"), "<b>&amp;</b>");
  assert.match(await page.title(), /<img src=x/);
  await page.click("#tab-functions");
  assert.deepEqual(
    (await tableRows(page)).map((row) => row.name),
    [...NAMES, "main"],
  );
  for (const [index, name] of NAMES.entries()) {
    await page.click(`#table-rows-${index}`);
    assert.equal(await (await visit(page.url())).textContent("#selected-name"), name);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 1400);
  }
  assert.equal(await page.locator("img").count(), 0);
});

test("names stay text in a diff", async () => {
  const page = await open("preport diff precord.data precord.data");
  assert.deepEqual((await tableRows(page)).map((row) => row.name).sort(), [...NAMES].sort());
  assert.equal(await page.locator("img").count(), 0);
});

test("the policy forbids markup from a string, another style and any load", async () => {
  const page = await open("preport");
  await assert.rejects(
    page.evaluate(() => (document.body.innerHTML = "<b>")),
    /TrustedHTML/,
  );
  const forbidden = await page.evaluate(async () => {
    const nextBreach = () =>
      new Promise((resolve) =>
        addEventListener(
          "securitypolicyviolation",
          (breach) => breach.effectiveDirective === "require-trusted-types-for" || resolve(breach.effectiveDirective),
        ),
      );
    document.body.setAttribute("style", "color: red");
    const style = await nextBreach();
    new Image().src = "data:,";
    return [style, await nextBreach()];
  });
  assert.deepEqual(forbidden, ["style-src-attr", "img-src"]);
  // Chromium has logged those breaches, and here they are expected.
  await page.close();
  problems.length = 0;
});
