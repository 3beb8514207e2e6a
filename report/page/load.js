// Unpacks the data, which is gzipped JSON in base64.

import { byId } from "./dom.js";
/** @import { Report } from "./data.d.ts" */

/** @returns {Promise<Report>} */
export async function loadReport() {
  const text = atob(byId("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(json).json();
}
