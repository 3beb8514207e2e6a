// Makes a flame graph fill its window, and adds zooming, searching and the opening of folded frames.

/**
 * A frame, with its place in percent of the whole graph.
 * @typedef {object} Frame
 * @property {Element} group
 * @property {Element} box
 * @property {Element} text
 * @property {string} label
 * @property {string} name
 * @property {number} y
 * @property {number} start
 * @property {number} width
 */

/**
 * @typedef {object} Graph
 * @property {Element} group
 * @property {Frame[]} frames Depth first, so a frame is followed by all that it calls.
 */

(() => {
  const CHARACTER_PIXELS = 7.3;
  const FEWEST_COLUMNS = 4;
  const WIDE_CHARACTER = /[\u{2e80}-\u{10ffff}]/u;

  const image = document.documentElement;
  const all = readGraph("all");
  const folded = readGraph("folded");
  const controls = document.getElementById("controls");
  if (!all || !controls) return;

  let shown = folded ?? all;
  let zoomed = shown.frames[0];
  /** @type {RegExp | null} */
  let pattern = null;

  /**
   * @param {string} id
   * @returns {Graph | null}
   */
  function readGraph(id) {
    const graph = document.getElementById(id);
    if (!graph) return null;
    const frames = [];
    for (let group = graph.firstElementChild; group; group = group.nextElementSibling) {
      const [title, box, text] = group.children;
      const tooltip = title.textContent ?? "";
      /** @param {string} attribute */
      const number = (attribute) => parseFloat(box.getAttribute(attribute) ?? "0");
      frames.push({
        group,
        box,
        text,
        label: group.getAttribute("data-label") ?? "",
        name: tooltip.slice(0, tooltip.lastIndexOf(" (")),
        y: number("y"),
        start: number("x"),
        width: number("width"),
      });
    }
    return { group: graph, frames };
  }

  /**
   * The end of a label, as far as it fits.
   * @param {string} label
   * @param {number} pixels
   */
  function fit(label, pixels) {
    let columns = Math.floor(pixels / CHARACTER_PIXELS) - 1;
    if (columns < FEWEST_COLUMNS) return "";
    if (WIDE_CHARACTER.test(label)) columns = Math.floor(columns / 2);
    const characters = [...label];
    return characters.length <= columns ? label : "…" + characters.slice(characters.length - columns + 1).join("");
  }

  /**
   * @param {Frame} frame
   * @param {number} start
   * @param {number} width
   */
  function place(frame, start, width) {
    frame.box.setAttribute("x", `${start}%`);
    frame.box.setAttribute("width", `${width}%`);
    frame.text.setAttribute("x", `${start}%`);
    frame.text.textContent = fit(frame.label, (innerWidth * width) / 100);
  }

  /** Spreads the zoomed frame and its callees over the whole width, below its callers. */
  function drawFrames() {
    const scale = 100 / zoomed.width;
    const middle = zoomed.start + zoomed.width / 2;
    let isInside = false;
    for (const frame of shown.frames) {
      isInside = frame === zoomed || (isInside && frame.y > zoomed.y);
      const isCaller = frame.y < zoomed.y && frame.start <= middle && middle < frame.start + frame.width;
      frame.group.setAttribute("display", isInside || isCaller ? "inline" : "none");
      frame.group.classList.toggle("caller", isCaller);
      frame.group.classList.toggle("found", pattern?.test(frame.name) ?? false);
      if (isInside) place(frame, (frame.start - zoomed.start) * scale, frame.width * scale);
      if (isCaller) place(frame, 0, 100);
    }
  }

  /**
   * The share of the graph that is in or under a frame that matches.
   * @param {Graph} graph
   */
  function percentFound(graph) {
    let percent = 0;
    let foundY = Infinity;
    for (const frame of graph.frames) {
      if (frame.y > foundY) continue;
      const isFound = pattern?.test(frame.name);
      foundY = isFound ? frame.y : Infinity;
      if (isFound) percent += frame.width;
    }
    return percent;
  }

  /**
   * @param {string} text
   * @param {() => void} action
   */
  function button(text, action) {
    const span = document.createElementNS("http://www.w3.org/2000/svg", "tspan");
    span.textContent = `[${text}] `;
    span.classList.add("button");
    span.addEventListener("click", action);
    return span;
  }

  const drawControls = () => {
    controls.replaceChildren(button("Search", search));
    if (folded && shown === folded) controls.append(button("Open library frames", () => show(all)));
    if (folded && shown === all) controls.append(button("Fold library frames", () => show(folded)));
    if (zoomed !== shown.frames[0]) controls.append(button("Zoom out", () => show(shown)));
    if (pattern) controls.append(`${percentFound(all).toFixed(1)}% matches ${pattern.source}`);
  };

  function draw() {
    drawFrames();
    drawControls();
  }

  /** @param {Graph} graph */
  function show(graph) {
    shown.group.setAttribute("display", "none");
    graph.group.setAttribute("display", "inline");
    image.setAttribute("height", graph.group.getAttribute("data-height") ?? "");
    shown = graph;
    zoomed = graph.frames[0];
    draw();
  }

  const search = () => {
    const typed = prompt("Find the functions that match this regular expression:", pattern?.source);
    if (typed === null) return;
    try {
      pattern = typed ? new RegExp(typed, "i") : null;
    } catch {
      // It is a name such as `operator[`, so look for the text itself.
      pattern = new RegExp(typed.replace(/[^\w\s]/g, "\\$&"), "i");
    }
    // Folding merges frames that are too thin to draw, so the two graphs never agree exactly.
    const isFoldedAway = percentFound(all) > percentFound(shown) + 0.01;
    if (isFoldedAway) show(all);
    else draw();
  };

  image.addEventListener("click", (event) => {
    const group = event.target instanceof Element ? event.target.parentElement : null;
    const frame = shown.frames.find((frame) => frame.group === group);
    if (!frame) return;
    if (frame.group.classList.contains("fold")) {
      show(all);
    } else {
      zoomed = frame;
      draw();
    }
  });
  addEventListener("keydown", (event) => {
    if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      search();
    } else if (event.key === "Escape") {
      pattern = null;
      show(shown);
    }
  });
  addEventListener("resize", drawFrames);

  image.removeAttribute("viewBox");
  image.setAttribute("width", "100%");
  draw();
})();
