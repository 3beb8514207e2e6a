// The live heap and the resident memory, above the timeline's lanes.

import { blankCanvas, byId } from "./dom.js";
import { themeColour } from "./paint.js";
import { formatBytes } from "./units.js";
/** @import { TimeScale } from "./activity.js" */
/** @import { Memory } from "./data.d.ts" */

const MEMORY_HEIGHT = 56;

/**
 * The most bytes in the steps that one pixel's time overlaps.
 * @param {Memory} memory
 * @param {number[]} curve
 * @param {TimeScale} scale
 * @param {number} x
 */
function bytesAtPixel({ start, interval }, curve, scale, x) {
  const [first, last] = [x, x + 1].map((edge) => Math.floor((scale.timeAt(edge) - start) / interval));
  return Math.max(0, ...curve.slice(first, last + 1));
}

/**
 * Draws the heap as an area, and the resident memory as a line, to one scale.
 * @param {Memory} memory
 * @param {TimeScale} scale
 */
export function drawMemory(memory, scale) {
  const [mostInHeap, mostResident] = [memory.heap, memory.resident].map((curve) => Math.max(...curve));
  byId("heap-peak").textContent = `up to ${formatBytes(mostInHeap)}`;
  byId("resident-peak").textContent = `up to ${formatBytes(mostResident)}`;

  const pen = blankCanvas(/** @type {HTMLCanvasElement} */ (byId("memory-canvas")), scale.width, MEMORY_HEIGHT);
  const floor = MEMORY_HEIGHT - 3;
  const heightAt = (/** @type {number[]} */ curve, /** @type {number} */ x) =>
    ((floor - 3) * bytesAtPixel(memory, curve, scale, x)) / Math.max(mostInHeap, mostResident, 1);
  pen.fillStyle = themeColour("heap");
  pen.strokeStyle = themeColour("resident");
  pen.lineWidth = 1.5;
  pen.beginPath();
  for (let x = 0; x < scale.width; x++) {
    pen.fillRect(x, floor, 1, -heightAt(memory.heap, x));
    pen.lineTo(x, floor - heightAt(memory.resident, x));
  }
  pen.stroke();
}

/**
 * The lines of the tooltip.
 * @param {Memory} memory
 * @param {TimeScale} scale
 * @param {number} x
 */
export function describeMemory(memory, scale, x) {
  const [heap, resident] = [memory.heap, memory.resident].map((curve) => bytesAtPixel(memory, curve, scale, x));
  const seconds = (scale.timeAt(x) / 1e9).toFixed(3);
  return [
    `Live heap: ${formatBytes(heap)}`,
    `Resident: ${formatBytes(resident)}`,
    `preport --at ${seconds} shows what held it`,
  ];
}
