// A table that sorts by any column. The functions, the changes and the markers all use it.

import { byId, element } from "./dom.js";
import { RowList } from "./row-list.js";
/** @import { State, Update } from "./state.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} key Its name in the URL, and the class of its cells.
 * @property {string} title
 * @property {(row: Row) => number | string} value What it sorts by. Large numbers come first, and text is alphabetical.
 * @property {(row: Row) => Node | string} cell
 */

/**
 * @template Row
 * @typedef {object} Sheet
 * @property {Column<Row>[]} columns
 * @property {Row[]} rows
 * @property {string} sortedBy The key of the column to sort by, until the user picks another.
 * @property {(row: Row) => boolean} isSelected
 * @property {(row: Row) => Partial<State>} choose The change that a click on the row makes.
 * @property {string} remark
 */

const TABLE_ROW_HEIGHT = 24;

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>} column
 * @param {boolean} isReversed
 */
function sortedRows(rows, column, isReversed) {
  const keyed = rows.map((row) => ({ row, value: column.value(row) }));
  const direction = (typeof keyed[0]?.value === "string" ? 1 : -1) * (isReversed ? -1 : 1);
  keyed.sort((a, b) => direction * (Number(a.value > b.value) - Number(a.value < b.value)));
  return { rows: keyed.map(({ row }) => row), isAscending: direction > 0 };
}

export class Table {
  #update;
  /** @type {RowList<{ draw: () => HTMLElement, choose: () => void }>} */
  #list = new RowList(byId("table-rows"), {
    rowHeight: TABLE_ROW_HEIGHT,
    draw: (row) => row.draw(),
    choose: (row) => row.choose(),
  });
  /** The view, the search and the order of the rows that are shown. When it changes, the table returns to its top. */
  #listing = "";

  /** @param {Update} update */
  constructor(update) {
    this.#update = update;
  }

  /**
   * @template Row
   * @param {Sheet<Row>} sheet
   * @param {State} state
   */
  show(sheet, state) {
    const hasKey = (/** @type {string} */ key) => sheet.columns.find((column) => column.key === key);
    const sortedBy = hasKey(state.sort.replace(/^-/, "")) ?? hasKey(sheet.sortedBy) ?? sheet.columns[0];
    const isReversed = state.sort === `-${sortedBy.key}`;
    const { rows, isAscending } = sortedRows(sheet.rows, sortedBy, isReversed);

    const focusedId = document.activeElement?.id ?? "";
    const headers = sheet.columns.map((column) => {
      const sort = column === sortedBy && !isReversed ? `-${column.key}` : column.key;
      const button = element(
        "button",
        { id: `sort-${column.key}`, onclick: () => this.#update({ sort }) },
        column.title,
      );
      const header = element("div", { className: column.key, role: "columnheader" }, button);
      if (column === sortedBy) header.ariaSort = isAscending ? "ascending" : "descending";
      return header;
    });
    byId("table-head").replaceChildren(...headers);
    if (focusedId.startsWith("sort-")) document.getElementById(focusedId)?.focus();

    byId("table-remark").textContent = sheet.remark;
    this.#list.show(rows.map((row) => this.#listRow(sheet, row)));
    const listing = JSON.stringify([state.view, state.search, state.sort]);
    if (listing !== this.#listing) this.#list.moveCursor(0);
    this.#listing = listing;
  }

  /**
   * @template Row
   * @param {Sheet<Row>} sheet
   * @param {Row} row
   */
  #listRow(sheet, row) {
    const choose = () => this.#update(sheet.choose(row));
    const draw = () => {
      const cells = sheet.columns.map(({ key, cell }) =>
        element("div", { className: key, role: "gridcell" }, cell(row)),
      );
      const ariaSelected = String(sheet.isSelected(row));
      return element("div", { className: "table-row", role: "row", ariaSelected, onclick: choose }, ...cells);
    };
    return { draw, choose };
  }
}
