// precord.data is `service` of tests/e2e/crafted.rs. Its two seconds are, in order of time:
//
//   app       main > load > parse 400 ms, main > load > read 100 ms
//   worker-1  work > parse 200 ms, work > walk > walk > walk > hash 600 ms, work > walk 100 ms
//   worker-2  work > hash 300 ms
//   cleaner   work > sweep 300 ms, with the tid that worker-2 had

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  flameColour,
  flamePoint,
  open,
  pointIn,
  press,
  sidebarShares,
  tableRows,
  tooltipAt,
  visit,
} from "./session.js";
/** @import { Page } from "playwright-core" */

const busiest = (/** @type {Page} */ page) => sidebarShares(page, "busiest");
const names = async (/** @type {Page} */ page) => (await tableRows(page)).map((row) => row.name);
const boxAt = async (/** @type {Page} */ page, /** @type {number} */ depth, /** @type {number} */ fraction) =>
  (await tooltipAt(page, await flamePoint(page, depth, fraction))).slice(0, 2).join(": ");

test("a click zooms the flame graph, and Back undoes it", async () => {
  const page = await open("preport");
  assert.equal(await boxAt(page, 1, 0.74), "work: 75.00%, 1.50 s");
  assert.equal(await boxAt(page, 1, 0.76), "main: 25.00%, 500 ms");
  await page.mouse.click(...(await flamePoint(page, 1, 0.9)));
  assert.equal(await boxAt(page, 3, 0.1), "parse: 20.00%, 400 ms");
  assert.equal(await page.textContent("#selected-name"), "main");
  await page.click("#zoom-out");
  assert.equal(await boxAt(page, 1, 0.1), "work: 75.00%, 1.50 s");
  await page.goBack();
  assert.equal(await boxAt(page, 3, 0.9), "read: 5.00%, 100 ms");
});

test("the bottom-up graph starts from the functions that ran", async () => {
  const page = await open("preport");
  await page.click("#tab-bottom-up");
  assert.equal(await boxAt(page, 1, 0.1), "hash: 45.00%, 900 ms");
  assert.equal(await boxAt(page, 2, 0.1), "walk: 30.00%, 600 ms");
  assert.equal(await boxAt(page, 2, 0.4), "work: 15.00%, 300 ms");
  assert.equal(await boxAt(await open("preport --reverse"), 1, 0.1), "hash: 45.00%, 900 ms");
});

test("a search colours boxes, counts recursion once, and filters the table", async () => {
  const page = await open("preport");
  const [work, walk] = [await flameColour(page, 1, 0.2), await flameColour(page, 2, 0.2)];
  await press(page, "/", "W", "a", "l");
  assert.equal(await page.textContent("#matched"), "in 35.00%");
  assert.deepEqual(await flameColour(page, 1, 0.2), work);
  assert.notDeepEqual(await flameColour(page, 2, 0.2), walk);
  await page.click("#tab-functions");
  assert.deepEqual(await names(page), ["walk"]);
  await page.evaluate(() => history.go(-2));
  await page.waitForSelector("#flame");
  assert.equal(await page.inputValue("#search"), "");
});

test("the table sorts by a column in both directions, and a row leads to callers and callees", async () => {
  const page = await open("preport", "view=functions");
  assert.deepEqual((await names(page)).slice(0, 3), ["hash", "parse", "sweep"]);
  await page.click("#sort-total");
  assert.deepEqual((await names(page)).slice(0, 3), ["work", "hash", "walk"]);
  await page.click("#sort-name");
  assert.equal((await names(page))[0], "hash");
  await page.click("#sort-name");
  assert.equal((await names(page))[0], "work");
  await page.click("#table-rows [title=parse]");
  assert.deepEqual(await sidebarShares(page, "callers"), { load: "66.67%", work: "33.33%" });
  await page.click("#callers [title=load]");
  assert.deepEqual(await sidebarShares(page, "callees"), { parse: "80.00%", read: "20.00%" });
  await page.click("#deselect");
  assert.equal((await busiest(page)).hash, "45.00%");
});

test("dragging picks a time, which the timeline can zoom to", async () => {
  const page = await open("preport");
  const drag = async (/** @type {number} */ from, /** @type {number} */ to) => {
    await page.mouse.move(...(await pointIn(page, "#together canvas", from)));
    await page.mouse.down();
    await page.mouse.move(...(await pointIn(page, "#together canvas", to)));
    await page.mouse.up();
  };
  await drag(0.24, 0.01);
  assert.deepEqual(Object.keys(await busiest(page)), ["parse", "read"]);
  await page.click("#zoom-time");
  await drag(0.9, 0.99);
  assert.deepEqual(await busiest(page), { read: "100.00%" });
  await page.click("#pick-all");
  assert.equal((await busiest(page)).hash, "45.00%");
});

test("a click picks a thread, and another click drops it", async () => {
  const page = await open("preport");
  await page.click("#lanes >> text=app");
  assert.deepEqual(await busiest(page), { parse: "80.00%", read: "20.00%" });
  await page.click("#lanes >> text=worker-1");
  assert.match((await page.textContent("#picks")) ?? "", /2 threads.* 1\.40 s/);
  await page.click("#lanes >> text=app");
  assert.deepEqual(await busiest(page), { hash: "66.67%", parse: "22.22%", walk: "11.11%" });
});

test("among 200 threads, a search finds some and one click picks them", async () => {
  const page = await open("preport crowd.data");
  await page.fill("#thread-search", "pool-19");
  await page.click("#together button");
  assert.equal(Object.keys(await busiest(page)).length, 11);
  await page.click("#pick-all");
  await page.fill("#thread-search", "");
  await page.focus("#lanes");
  await press(page, "End", "Enter");
  assert.deepEqual(await busiest(page), { job_199: "100.00%" });
});

test("each event has its own heading and numbers", async () => {
  const page = await open("preport events.data");
  assert.deepEqual(await busiest(page), { spin: "100.00%" });
  await page.selectOption("#event", "page-faults");
  assert.equal(await boxAt(page, 2, 0.5), "touch: 100.00%, 210");
  assert.match((await page.textContent("#summary")) ?? "", /^page-faults.*30 samples/);
  await page.click("#notes summary");
  assert.match(await page.innerText("#notes"), /30 samples/);
});

test("a simulation says so, and has a sentence in place of the timeline", async () => {
  const page = await open("preport simulated.data", "view=functions&time=0..0.0001");
  assert.match(await page.innerText("#summary"), /cache-misses \(simulated\)/);
  assert.ok((await page.isHidden("#timeline")) && (await page.isVisible("#no-timeline")));
  const [row] = await tableRows(page);
  assert.deepEqual(row, { self: "100.00%", total: "100.00%", amount: "2.50 M", name: "chase", binary: "app" });
});

test("the my-code switch folds recursion, and --my-code opens with it on", async () => {
  const page = await open("preport");
  assert.equal(await boxAt(page, 3, 0.1), "walk: 30.00%, 600 ms");
  await page.click("#my-code");
  assert.equal(await boxAt(page, 3, 0.1), "hash: 30.00%, 600 ms");
  assert.match((await page.textContent("#summary")) ?? "", /my code: /);
  assert.ok(await (await open("preport --my-code")).isChecked("#my-code"));
});

test("runs of library frames are folded until one is clicked, in a diff too", async () => {
  for (const command of ["preport runtime.data", "preport diff runtime.data runtime.data"]) {
    const page = await open(`${command} --not-mine ^std::`, "view=top-down&my-code=off");
    assert.match(await boxAt(page, 2, 0.1), /^serve: /);
    await page.mouse.click(...(await flamePoint(page, 1, 0.1)));
    assert.match(await boxAt(page, 2, 0.1), /^std::spawn: /);
    await page.click("#fold");
    assert.match(await boxAt(page, 1, 0.1), /^\[library frames\]: /);
  }
});

test("everything works by keyboard", async () => {
  const page = await open("preport");
  await press(page, "1", "ArrowDown", "ArrowRight", "ArrowDown");
  assert.match((await page.textContent("#flame-status")) ?? "", /^25\.00%.* load$/);
  await press(page, "Enter");
  assert.equal(await page.textContent("#selected-name"), "load");
  await press(page, "Escape", "3", "ArrowDown", "Enter");
  assert.equal(await page.textContent("#selected-name"), "parse");
  await press(page, "Escape", "t", "ArrowDown", "Space");
  assert.deepEqual(await busiest(page), { parse: "80.00%", read: "20.00%" });
  await page.focus("#from");
  await press(page, ".", "4", "Enter");
  assert.deepEqual(await busiest(page), { read: "100.00%" });
  await press(page, "Escape", "Escape", "m", "?");
  assert.equal((await busiest(page)).hash, "45.00%");
  assert.ok((await page.isChecked("#my-code")) && (await page.isVisible("#help")));
});

test("a link shows the same, and a broken link shows the default", async () => {
  const page = await open("preport");
  await page.click("#lanes >> text=worker-1");
  await page.click("#my-code");
  await page.fill("#to", "1");
  await page.click("#tab-functions");
  await page.click("#sort-total");
  await page.fill("#search", "a");
  await page.click("#table-rows [title=walk]");
  const copy = await visit(page.url());
  assert.equal(await copy.innerText("#page"), await page.innerText("#page"));
  assert.deepEqual(await names(copy), ["hash", "walk", "parse"]);
  const broken = await open("preport", "event=x&view=y&tid=9,z&time=5..a&window=9..1&zoom=99.-1&sort=-q&function=%zz");
  assert.equal(await boxAt(broken, 1, 0.1), "work: 75.00%, 1.50 s");
});

test("the page follows the dark scheme", async () => {
  const page = await open("preport");
  const light = await flameColour(page, 0, 0.5);
  const dark = await flameColour(await visit(page.url(), { colorScheme: "dark" }), 0, 0.5);
  assert.ok(light.green > 200 && dark.green < 80, JSON.stringify({ light, dark }));
});

test("nothing overflows a narrow window", async () => {
  const page = await open("preport", "function=parse&time=0..1", { viewport: { width: 400, height: 800 } });
  for (const tab of await page.locator("[role=tab]:visible").all()) {
    await tab.click();
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 400);
  }
});
