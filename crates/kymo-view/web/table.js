// A table that sorts by any column.
import { make } from "./dom.js";
import { count } from "./units.js";

/** @typedef {Record<string, any>} Row one member of a list of `kymo report --json` */
/** @typedef {{count: number, rows: Row[]}} List */
/** @typedef {[heading: string, value: string | ((row: Row) => any), format?: (value: number, row: Row) => string]} Column */

const FIRST_ROWS = 12;

/**
 * A column without a format holds text.
 * @param {List} list
 * @param {Column[]} columns
 */
export function sortableTable(list, columns) {
  const valueOf = (/** @type {Row} */ row, /** @type {Column} */ [, value]) => (typeof value === "string" ? row[value] : value(row));
  const [rows, body] = [[...list.rows], make("tbody")];
  const used = columns.filter((column) => rows.some((row) => valueOf(row, column) || (valueOf(row, column) === 0 && !column[2])));
  const highest = used.map((column) => Math.max(...rows.map((row) => valueOf(row, column) || 0)));
  const barred = rows[0].unit === undefined ? used.findIndex((column) => column[2]) : -1;
  let shown = FIRST_ROWS;

  /** @type {(row: Row, column: Column, index: number) => HTMLElement} */
  function cell(row, column, index) {
    const [value, format] = [valueOf(row, column) ?? "", column[2]];
    if (!format) return make("td", { className: "name", title: String(value) }, String(value));
    const element = make("td", {}, value === "" ? "" : format(value, row));
    if (index === barred) element.style.setProperty("--bar", `${(100 * value) / highest[index]}%`);
    return element;
  }
  const fill = () => body.replaceChildren(...rows.slice(0, shown).map((row) => make("tr", {}, ...used.map((it, index) => cell(row, it, index)))));

  const headings = used.map((column) => {
    const heading = make("th", { className: column[2] ? "" : "name" }, make("button", {}, column[0]));
    heading.onclick = () => {
      const isRising = heading.ariaSort ? heading.ariaSort === "descending" : !column[2];
      headings.forEach((it) => (it.ariaSort = null));
      heading.ariaSort = isRising ? "ascending" : "descending";
      const order = (/** @type {any} */ a, /** @type {any} */ b) =>
        typeof a === "string" || typeof b === "string" ? String(a ?? "").localeCompare(String(b ?? "")) : (a ?? 0) - (b ?? 0);
      rows.sort((a, b) => (isRising ? 1 : -1) * order(valueOf(a, column), valueOf(b, column)));
      fill();
    };
    return heading;
  });
  const rest = list.count > rows.length ? `These are the first ${rows.length} of ${count(list.count)}. kymo report --json has them all.` : "";
  const more = make("button", { hidden: rows.length <= shown }, `Show ${rows.length - shown} more`);
  more.onclick = () => {
    shown = rows.length;
    more.replaceWith(make("p", { className: "note" }, rest));
    fill();
  };
  fill();
  return make("div", { className: "table" }, make("table", {}, make("thead", {}, make("tr", {}, ...headings)), body), more);
}
