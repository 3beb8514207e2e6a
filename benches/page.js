// Times the HTML page in headless Chromium: from opening the file, or from a click, until the next frame is painted.
// It also gives the CPU time of the page's main thread, which other work on the machine changes less.
//
// usage: node benches/page.js RECORDING    (with preport and chromium on the PATH, after `npm ci`)

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { launchChromium } from "../tests/browser/chromium.js";
/** @import { Page } from "playwright-core" */

const ROUNDS = 5;
/** A person pauses between clicks. Without that, a step would include the drawing that is left from the one before. */
const PAUSE_MILLISECONDS = 400;

/** @type {Record<string, (page: Page) => Promise<void>>} */
const STEPS = {
  "zoom the flame graph": (page) => page.click("#flame-canvas", { position: { x: 20, y: 45 } }),
  "bottom-up": (page) => page.click("#tab-bottom-up"),
  "drag a time": async (page) => {
    await page.hover("#together canvas", { position: { x: 50, y: 10 } });
    await page.mouse.down();
    await page.hover("#together canvas", { position: { x: 900, y: 10 } });
    await page.mouse.up();
  },
  "pick a thread": (page) => page.click("#lanes .lane-title"),
  "show all": (page) => page.click("#pick-all"),
  "function table": (page) => page.click("#tab-functions"),
  sort: (page) => page.click("#sort-total"),
  "callers and callees": (page) => page.click("#table-rows-3"),
  "my code": (page) => page.click("#my-code", { force: true }),
};

/** Runs in the page before its own script. It leaves the time of the last step in `data-milliseconds`. */
function installStopwatch() {
  const stopAfterPaint = (/** @type {number} */ start) =>
    requestAnimationFrame(() =>
      setTimeout(() => (document.body.dataset.milliseconds = String(performance.now() - start))),
    );
  addEventListener("pointerup", (event) => stopAfterPaint(event.timeStamp), { capture: true });
  new MutationObserver((_, observer) => {
    if (document.getElementById("page")?.hidden !== false) return;
    observer.disconnect();
    stopAfterPaint(0);
  }).observe(document, { subtree: true, attributeFilter: ["hidden"] });
}

/**
 * Returns a function that does a step and times it, in milliseconds.
 * @param {Page} page
 */
async function timerFor(page) {
  await page.addInitScript(installStopwatch);
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable", { timeDomain: "threadTicks" });
  const cpuTime = async () => {
    const { metrics } = await session.send("Performance.getMetrics");
    return 1000 * (metrics.find(({ name }) => name === "TaskDuration")?.value ?? NaN);
  };
  return async (/** @type {(page: Page) => Promise<unknown>} */ step) => {
    await page.waitForTimeout(PAUSE_MILLISECONDS);
    const before = await cpuTime();
    await step(page);
    const elapsed = Number(await page.getAttribute("body[data-milliseconds]", "data-milliseconds"));
    const cpu = (await cpuTime()) - before;
    await page.evaluate(() => delete document.body.dataset.milliseconds);
    return { elapsed, cpu };
  };
}

if (process.argv.length !== 3) {
  console.error("usage: node benches/page.js RECORDING");
  process.exit(2);
}
const directory = mkdtempSync(join(tmpdir(), "page-"));
const file = join(directory, "report.html");
const start = performance.now();
execFileSync("preport", ["-q", process.argv[2], "-o", file]);
const seconds = (performance.now() - start) / 1000;
console.log(`preport wrote ${(statSync(file).size / 1e6).toFixed(2)} MB in ${seconds.toFixed(1)} s`);

const browser = await launchChromium();
const steps = { open: (/** @type {Page} */ page) => page.goto(String(pathToFileURL(file))), ...STEPS };
/** @type {Record<string, { elapsed: number, cpu: number }[]>} */
const times = {};
for (let round = 0; round < ROUNDS; round++) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  const time = await timerFor(page);
  for (const [name, step] of Object.entries(steps)) (times[name] ??= []).push(await time(step));
  await page.close();
}
await browser.close();
rmSync(directory, { recursive: true });

const sorted = (/** @type {number[]} */ all) => all.sort((a, b) => a - b).map((time) => time.toFixed(0).padStart(4));
const MEDIAN = Math.floor(ROUNDS / 2);
for (const [name, all] of Object.entries(times)) {
  const [elapsed, cpu] = [sorted(all.map((one) => one.elapsed)), sorted(all.map((one) => one.cpu))];
  console.log(
    `${name.padEnd(22)} median ${elapsed[MEDIAN]} ms  worst ${elapsed.at(-1)} ms  median CPU ${cpu[MEDIAN]} ms`,
  );
}
