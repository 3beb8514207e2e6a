// Colours and labels for what is drawn on a canvas.

import { isSure } from "./units.js";
/** @import { Difference, Func } from "./data.d.ts" */

export const darkScheme = matchMedia("(prefers-color-scheme: dark)");

/**
 * A colour from the style sheet.
 * @param {string} name
 */
export function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * A number from 0 to 1 that is always the same for the same text.
 * @param {string} text
 */
function hashFraction(text) {
  let hash = 0;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x9e3779b1);
  return (hash >>> 0) / 2 ** 32;
}

/**
 * A fill on which the page's text can be read. `strength`, from 0 to 1, is how far it stands out from the background.
 * @param {number} hue
 * @param {number} saturation
 * @param {number} strength
 */
function fill(hue, saturation, strength) {
  return darkScheme.matches
    ? `hsl(${hue} ${0.8 * saturation}% ${22 + 14 * strength}%)`
    : `hsl(${hue} ${saturation}% ${89 - 22 * strength}%)`;
}

/**
 * The user's code is warm, and libraries are cool, with a hue for each binary.
 * @param {Func} func
 */
export function functionColour({ kind, label, binary }) {
  const variation = hashFraction(label);
  if (kind === "mine") return fill(24 + 16 * variation, 95, 0.8 + 0.2 * variation);
  if (kind === "library") return fill(185 + 40 * hashFraction(binary), 42, 0.2 + 0.3 * variation);
  if (kind === "kernel") return fill(265, 50, 0.15 + 0.3 * variation);
  if (kind === "jit") return fill(120, 42, 0.4 + 0.3 * variation);
  return neutralColour();
}

export function neutralColour() {
  return fill(220, 8, 0.1);
}

export function matchColour() {
  return fill(318, 90, 0.75);
}

/** @param {string} name */
export function markerColour(name) {
  return fill(360 * hashFraction(name), 55, 0.5);
}

/**
 * Red for growth and blue for shrinkage, stronger for a larger relative change. Grey if the change is within noise.
 * @param {Difference} difference
 */
export function differenceColour(difference) {
  if (!isSure(difference)) return neutralColour();
  const change = difference.new - difference.old;
  return fill(change > 0 ? 4 : 214, 85, 0.2 + (0.8 * Math.abs(change)) / Math.max(difference.old, difference.new));
}

/**
 * @param {string} text
 * @param {number} characters
 */
export function cutEnd(text, characters) {
  return text.length <= characters ? text : `${text.slice(0, characters - 1)}…`;
}

/**
 * Cuts a label to this many characters. Its end says the most, so its outer scopes go first.
 * @param {string} label
 * @param {number} characters
 */
export function cutLabel(label, characters) {
  if (label.length <= characters) return label;
  // A separator in front of a closure, a version's digit or a file's extension does not end a scope.
  const separators = [...label.matchAll(/::(?!\{)|\.(?=[^.:\d][^.:]{2})/g)];
  const first = separators.find(({ index }) => label.length - index < characters);
  if (first) return `…${label.slice(first.index)}`;
  const last = separators.at(-1);
  return cutEnd(last ? label.slice(last.index + last[0].length) : label, characters);
}

/**
 * Writes as much of a label as fits the width.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} label
 * @param {{ x: number, middle: number, width: number }} place
 * @param {(label: string, characters: number) => string} cut
 */
export function drawLabel(pen, label, { x, middle, width }, cut = cutLabel) {
  const PADDING = 4;
  const NARROW_CHARACTER_WIDTH = 5.5;
  const FEWEST_CHARACTERS = 4;
  const room = width - 2 * PADDING;
  let characters = Math.max(Math.floor(room / NARROW_CHARACTER_WIDTH), 0);
  while (characters >= Math.min(FEWEST_CHARACTERS, label.length) && characters > 0) {
    const text = cut(label, characters);
    const textWidth = pen.measureText(text).width;
    if (textWidth <= room) return pen.fillText(text, x + PADDING, middle);
    characters = Math.min(text.length - 1, Math.ceil((text.length * room) / textWidth));
  }
}
