// The page of `kymo view`.
import { header, make, pageData } from "./dom.js";
import { findingList } from "./findings.js";
import { flameGraphs } from "./flame.js";
import { Timeline } from "./timeline.js";
import { duration, instant } from "./units.js";

/** @typedef {import("./drawing.js").Spot} Spot */

const HELP = "W, S or Ctrl and the wheel zoom · A, D or a drag pan · F fits · Shift and a drag select a range · / searches";

const { heading, outline } = pageData();
const [panel, statusLine] = [make("aside"), make("footer", { role: "status" }, HELP)];
/** Only the answer to the last request for the panel is shown. */
let panelTurn = 0;

/**
 * @param {string} route
 * @param {Record<string, string | number>} question
 */
async function ask(route, question) {
  try {
    const response = await fetch(`${route}?${new URLSearchParams(Object.entries(question).map(([key, it]) => [key, String(it)]))}`);
    if (!response.ok) throw new Error(await response.text());
    statusLine.textContent = HELP;
    return await response.json();
  } catch (error) {
    statusLine.textContent = `No answer (${error}). If kymo view has ended, start it again and open its new address.`;
    throw error;
  }
}

const timeline = new Timeline(outline, (tracks, from, to, columns) => ask("picture", { tracks, from, to, columns }));

/** @param {number[]} range */
async function showRange([from, to]) {
  const turn = ++panelTurn;
  const title = make("h2", {}, `${instant(from, (to - from) / 100)} to ${instant(to, (to - from) / 100)} (${duration(to - from)})`);
  panel.replaceChildren(title, make("p", { className: "note" }, "Adding up…"));
  const { flames, findings } = await ask("range", { from: Math.floor(from), to: Math.ceil(to) });
  if (turn === panelTurn) panel.replaceChildren(make("div", {}, title, findingList(findings)), flameGraphs(flames));
}

/** @type {Timeline["onPick"]} */
async function showDetails(track, row, time) {
  const turn = ++panelTurn;
  const found = await ask("details", { track, row, from: time });
  if (turn !== panelTurn || !found) return;
  /** @type {[string, string][]} */
  const facts = [["category", found.category], ["start", instant(found.start, 1)], ["duration", duration(found.end - found.start)], ...found.details];
  const link = (/** @type {{isTarget: boolean, spot: Spot}} */ { isTarget, spot }) =>
    make("button", { className: "arrow", onclick: () => goTo(spot) }, `${isTarget ? "→" : "←"} ${spot.name}`);
  const list = make("dl", {}, ...facts.flatMap(([key, it]) => [make("dt", {}, key), make("dd", {}, it)]));
  panel.replaceChildren(make("div", {}, make("h2", {}, found.name), list), make("div", {}, ...found.arrows.map(link)));
  timeline.picked = found;
  timeline.draw();
}

/** @param {Spot} spot */
function goTo(spot) {
  timeline.picked = spot;
  timeline.reveal(spot);
  if (spot.track !== null) showDetails(spot.track, spot.row, Math.round((spot.start + spot.end) / 2));
}

const searchBox = make("input", { type: "search", placeholder: "Search names; Enter goes to the next", ariaLabel: "Search" });
searchBox.oninput = () => {
  timeline.wanted = searchBox.value.toLowerCase();
  timeline.draw();
};
searchBox.onkeydown = async (/** @type {KeyboardEvent} */ { key }) => {
  if (key === "Escape") timeline.element.focus();
  if (key !== "Enter" || !searchBox.value) return;
  const after = (/** @type {number} */ time) => ask("search", { text: searchBox.value, from: time });
  const spot = (await after(timeline.picked?.start ?? Math.floor(timeline.from) - 1)) ?? (await after(outline.extent[0] - 1));
  if (spot) goTo(spot);
  else statusLine.textContent = `No event has "${searchBox.value}" in its name.`;
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === searchBox) return;
  event.preventDefault();
  searchBox.focus();
});

Object.assign(timeline, { onPick: showDetails, onRange: showRange });
document.body.className = "viewer";
document.body.append(header(heading, searchBox), timeline.element, panel, statusLine);
timeline.element.focus();
await timeline.update();
await showRange(outline.extent);
