// Spares work whose inputs have not changed. A click changes little, and the page must answer it at once.

/**
 * Wraps a function, so that it returns its last result while it is given the same arguments.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...all: Arguments) => Result} work
 * @returns {(...all: Arguments) => Result}
 */
export function remembered(work) {
  /** @type {{ all: Arguments, result: Result } | null} */
  let last = null;
  return (...all) => {
    if (!last || last.all.some((argument, index) => argument !== all[index])) last = { all, result: work(...all) };
    return last.result;
  };
}
