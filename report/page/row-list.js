// A scrolling list that has elements only for the rows in view, so that it can hold any number of rows.

import { element } from "./dom.js";

/** @template Row */
export class RowList {
  /** @type {Row[]} */
  #rows = [];
  /** The index of the row that the arrow keys have reached. */
  #cursor = 0;
  #content = element("div", { className: "rows", role: "presentation" });
  #scroller;
  #options;

  /**
   * @param {HTMLElement} scroller
   * @param {object} options
   * @param {number} options.rowHeight
   * @param {(row: Row) => HTMLElement} options.draw
   * @param {(row: Row) => void} options.choose Called for the cursor's row on Enter or Space.
   */
  constructor(scroller, options) {
    this.#scroller = scroller;
    this.#options = options;
    scroller.append(this.#content);
    scroller.addEventListener("scroll", () => this.#draw());
    scroller.addEventListener("keydown", (event) => this.#onKey(event));
  }

  /** @param {Row[]} rows */
  show(rows) {
    this.#rows = rows;
    this.#cursor = Math.max(Math.min(this.#cursor, rows.length - 1), 0);
    this.#content.style.height = `${rows.length * this.#options.rowHeight}px`;
    this.#draw();
  }

  /**
   * Moves the cursor, and scrolls no more than it takes to see it.
   * @param {number} index
   */
  moveCursor(index) {
    const { rowHeight } = this.#options;
    const { scrollTop, clientHeight } = this.#scroller;
    this.#cursor = Math.max(Math.min(index, this.#rows.length - 1), 0);
    const top = this.#cursor * rowHeight;
    this.#scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + rowHeight - clientHeight));
    this.#draw();
  }

  /**
   * The row at this height in the window.
   * @param {number} clientY
   * @returns {Row | undefined}
   */
  rowAt(clientY) {
    return this.#rows[Math.floor((clientY - this.#content.getBoundingClientRect().top) / this.#options.rowHeight)];
  }

  #draw() {
    const { rowHeight, draw } = this.#options;
    const first = Math.floor(this.#scroller.scrollTop / rowHeight);
    const count = Math.ceil(this.#scroller.clientHeight / rowHeight) + 1;
    const elements = this.#rows.slice(first, first + count).map((row, offset) => {
      const index = first + offset;
      const made = draw(row);
      made.id = `${this.#scroller.id}-${index}`;
      made.style.top = `${index * rowHeight}px`;
      made.style.height = `${rowHeight}px`;
      made.classList.toggle("cursor", index === this.#cursor);
      made.addEventListener("pointerdown", () => (this.#cursor = index));
      return made;
    });
    this.#content.replaceChildren(...elements);
    this.#scroller.setAttribute("aria-activedescendant", `${this.#scroller.id}-${this.#cursor}`);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const page = Math.floor(this.#scroller.clientHeight / this.#options.rowHeight);
    /** @type {Record<string, number>} */
    const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
    if (event.key in moves) {
      this.moveCursor(this.#cursor + moves[event.key]);
    } else if ((event.key === "Enter" || event.key === " ") && this.#rows.length > 0) {
      this.#options.choose(this.#rows[this.#cursor]);
    } else {
      return;
    }
    event.preventDefault();
  }
}
