// The page of `kymo report --html`.
import { annotatedSource, causalCurves, messageMatrix } from "./charts.js";
import { header, make, pageData } from "./dom.js";
import { findingList, withCode } from "./findings.js";
import { flameGraphs } from "./flame.js";
import { roofline } from "./roofline.js";
import { sortableTable } from "./table.js";
import { TABLES } from "./tables.js";
import { Timeline } from "./timeline.js";

const { heading, lists, flames, overview, sources, matrix } = pageData();
const [contents, main] = [make("nav"), make("main")];

/**
 * One without parts is left out.
 * @param {string} title
 * @param {Node[]} parts
 */
function addSection(title, parts) {
  if (parts.length === 0) return;
  const id = title.toLowerCase().replaceAll(" ", "-");
  contents.append(make("a", { href: `#${id}` }, title));
  main.append(make("section", { id }, make("h2", {}, title), ...parts));
}

/** @param {boolean} ofCounters */
function overviewOf(ofCounters) {
  const tracks = overview.tracks.filter((/** @type {import("./drawing.js").Track} */ it) => Boolean(it.counter) === ofCounters);
  if (tracks.length === 0) return [];
  const leftOut = overview.leftOut ? `, and ${overview.leftOut} more tracks` : "";
  const note = make("p", { className: "note" }, ...withCode(`An overview. Ctrl and the wheel zoom. \`kymo view\` has every event${leftOut}.`));
  return [new Timeline({ extent: overview.extent, tracks }, async () => overview.picture).element, note];
}

document.body.append(header(heading), make("div", { className: "report" }, contents, main));
addSection("Findings", [findingList(heading.findings)]);
addSection("Causal experiments", lists.progress_points.rows.map((/** @type {any} */ it) => causalCurves(lists.causal.rows, it)));
addSection("Timeline", overviewOf(false));
addSection("Flame graph", flames.length > 0 ? [flameGraphs(flames)] : []);
addSection("Source", sources.map(annotatedSource));
addSection("Roofline", lists.roofline.count > 0 ? [roofline(lists.roofline.rows)] : []);
addSection("Messages", matrix.cells.length > 0 ? [messageMatrix(matrix)] : []);
for (const [title, key, columns, isTelling] of TABLES) {
  addSection(title, lists[key].count > 0 && (isTelling?.(lists[key].rows) ?? true) ? [sortableTable(lists[key], columns)] : []);
}
addSection("Counters", overviewOf(true));
addSection("Gaps", lists.gaps.rows.map((/** @type {string} */ it) => make("p", {}, it)));
