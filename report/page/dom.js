// Makes and finds elements. Names only ever become text nodes, so none can be taken for markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no element ${id}`);
  return found;
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * Text in front of a bar whose length shows a share.
 * @param {string} text
 * @param {number} percent
 */
export function shareBar(text, percent) {
  const bar = element("span", { className: "share" }, text);
  bar.style.setProperty("--share", `${Math.min(percent, 100)}%`);
  return bar;
}

/**
 * Clears a canvas, and gives it a pixel for each pixel of the screen. Drawing is then in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function blankCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

/**
 * Shows a tooltip beside the pointer. The first line is its title.
 * @param {MouseEvent} pointer
 * @param {string[]} lines
 */
export function showTooltip(pointer, lines) {
  const GAP = 14;
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines.map((line) => element("div", {}, line)));
  tooltip.hidden = false;
  const left = Math.min(pointer.clientX + GAP, document.documentElement.clientWidth - tooltip.offsetWidth - 4);
  const fitsBelow = pointer.clientY + GAP + tooltip.offsetHeight < innerHeight;
  const top = fitsBelow ? pointer.clientY + GAP : pointer.clientY - GAP - tooltip.offsetHeight;
  tooltip.style.translate = `${Math.max(left, 0)}px ${Math.max(top, 0)}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}

/**
 * Calls `react` before the next frame whenever the element's size has changed.
 * @param {HTMLElement} watched
 * @param {() => void} react
 */
export function onResize(watched, react) {
  const sizeOf = () => `${watched.clientWidth} by ${watched.clientHeight}`;
  let size = sizeOf();
  const observer = new ResizeObserver(() => {
    if (sizeOf() !== size) requestAnimationFrame(react);
    size = sizeOf();
  });
  observer.observe(watched);
}
