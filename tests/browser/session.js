// What the browser tests share. tests/e2e/page.rs runs each of them in a directory that has its recordings.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, afterEach } from "node:test";
import { pathToFileURL } from "node:url";
import { launchChromium } from "./chromium.js";
/** @import { BrowserContextOptions, Page } from "playwright-core" */

const browser = await launchChromium();
/** Errors, breaches of the content security policy, dialogs and requests. Any of them fails the test. */
export const problems = /** @type {string[]} */ ([]);

afterEach(async () => {
  await Promise.all(browser.contexts().map((context) => context.close()));
  assert.deepEqual(problems.splice(0), []);
});
after(() => browser.close());

/**
 * Runs a command line that starts with `preport`, and returns its output.
 * @param {string} command
 */
export function run(command) {
  return execFileSync("sh", ["-c", command.replace("preport", '"$PREPORT" -q')], { encoding: "utf8" });
}

/**
 * The rows that the command prints as CSV.
 * @param {string} command
 */
export function csv(command) {
  const cellsOf = (/** @type {string} */ line) =>
    [...line.matchAll(/(?:^|,)(?:"((?:[^"]|"")*)"|([^,]*))/g)].map((cell) => cell[2] ?? cell[1].replaceAll('""', '"'));
  const [names, ...rows] = run(`${command} --format csv`).trimEnd().split("\n").map(cellsOf);
  return rows.map((cells) => Object.fromEntries(names.map((name, index) => [name, cells[index]])));
}

/**
 * @param {string} url
 * @param {BrowserContextOptions} [options]
 */
export async function visit(url, options) {
  const page = await browser.newPage({ viewport: { width: 1400, height: 1000 }, ...options });
  page.on("pageerror", (error) => problems.push(String(error.stack)));
  page.on("console", (message) => problems.push(message.text()));
  page.on("dialog", (dialog) => problems.push(`a dialog: ${dialog.message()}`));
  page.on("request", (request) => request.isNavigationRequest() || problems.push(`a request: ${request.url()}`));
  await page.goto(url);
  await page.waitForSelector("#page");
  return page;
}

/**
 * Writes the page that this command gives, and opens it.
 * @param {string} command
 * @param {string} [fragment]
 * @param {BrowserContextOptions} [options]
 */
export function open(command, fragment = "", options) {
  run(`${command} -o page.html`);
  return visit(`${pathToFileURL("page.html")}#${fragment}`, options);
}

/**
 * The rows of the table that are in view. Each has its cells' text by the key of the column.
 * @param {Page} page
 */
export function tableRows(page) {
  return page.$$eval("#table-rows [role=row]", (rows) =>
    rows.map((row) => {
      const textOf = (/** @type {Element} */ cell) =>
        cell.querySelector("[title]")?.getAttribute("title") ?? cell.textContent;
      return Object.fromEntries([...row.children].map((cell) => [cell.className, textOf(cell)]));
    }),
  );
}

/**
 * The share of each function in a list of the sidebar, by name.
 * @param {Page} page
 * @param {"busiest" | "callers" | "callees"} list
 */
export function sidebarShares(page, list) {
  return page.$$eval(`#${list} .link`, (links) =>
    Object.fromEntries(
      links.map((link) => [link.lastElementChild?.getAttribute("title"), link.firstChild?.textContent]),
    ),
  );
}

/**
 * A point in the window.
 * @param {Page} page
 * @param {string} selector
 * @param {number} fraction How far along the element's width the point is.
 * @param {number} y How far below the element's top it is.
 */
export async function pointIn(page, selector, fraction, y = 10) {
  const box = await page.locator(selector).boundingBox();
  assert.ok(box, `${selector} is not visible`);
  return /** @type {const} */ ([box.x + fraction * box.width, box.y + y]);
}

/**
 * A point on a box of the flame graph.
 * @param {Page} page
 * @param {number} depth
 * @param {number} fraction
 */
export function flamePoint(page, depth, fraction) {
  const BOX_HEIGHT = 19;
  return pointIn(page, "#flame-canvas", fraction, (depth + 0.5) * BOX_HEIGHT);
}

/**
 * The lines of the tooltip at a point.
 * @param {Page} page
 * @param {readonly [number, number]} point
 */
export async function tooltipAt(page, point) {
  await page.mouse.move(...point);
  return page.locator("#tooltip:visible > *").allTextContents();
}

/**
 * The red, green and blue of the flame graph near a box's top edge, where its label is not.
 * @param {Page} page
 * @param {number} depth
 * @param {number} fraction
 */
export async function flameColour(page, depth, fraction) {
  const [x, y] = await flamePoint(page, depth, fraction);
  const [red, green, blue] = await page.$eval(
    "canvas#flame-canvas",
    (/** @type {HTMLCanvasElement} */ canvas, point) => {
      // Chromium logs a warning if one canvas is read again and again, so a copy is read.
      const copy = new OffscreenCanvas(1, 1).getContext("2d");
      const { left, top } = canvas.getBoundingClientRect();
      copy?.drawImage(canvas, Math.round(left - point.x), Math.round(top - point.y) + 7);
      return [...(copy?.getImageData(0, 0, 1, 1).data ?? [])];
    },
    { x, y },
  );
  return { red, green, blue };
}

/**
 * @param {Page} page
 * @param {string[]} keys
 */
export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}
