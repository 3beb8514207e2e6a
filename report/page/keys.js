// The keys that work anywhere in the page. The flame graph and the lists handle their own arrow keys.

import { byId } from "./dom.js";
/** @import { State, Update } from "./state.js" */

/**
 * What Escape does: it undoes one choice at a time.
 * @param {State} state
 * @returns {Partial<State>}
 */
function stepBack(state) {
  if (state.search) return { search: "" };
  if (state.zoom.length > 0 || state.selected) return { zoom: [], selected: "" };
  return { tids: [], time: null, window: null };
}

/**
 * @param {KeyboardEvent} event
 * @param {State} state
 * @param {string[]} views
 * @param {Update} update
 */
export function handleKey(event, state, views, update) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const isTyping = target instanceof HTMLInputElement && target.type !== "checkbox";
  const view = views[Number(key) - 1];
  if (key === "Escape") {
    if (isTyping) target.blur();
    if (!isTyping || target.id === "search") update(stepBack(state));
  } else if (key === "Enter" && target === byId("search")) {
    focusView();
  } else if (isTyping) {
    return;
  } else if (key === "/") {
    byId("search").focus();
  } else if (key === "t") {
    byId("lanes").focus();
  } else if (key === "m") {
    byId("my-code").click();
  } else if (key === "?") {
    byId("help-button").click();
  } else if (view) {
    byId(`tab-${view}`).click();
    focusView();
  } else {
    return;
  }
  event.preventDefault();
}

function focusView() {
  // An element that is hidden does not take the focus.
  for (const id of ["flame", "table-rows", "source"]) byId(id).focus();
}
