// Flame graphs, with callers above their callees. A click widens a frame.
import { blank, fitText, keepDrawn, make, showTip } from "./dom.js";
import { palette } from "./palette.js";
import { percent, quantity } from "./units.js";

/** @typedef {{title: string, unit: string, frames: [number, number, string][]}} Flame */
/** @typedef {{depth: number, weight: number, name: string, left: number}} PlacedFrame */

const FRAME_HEIGHT = 18;

/** @param {Flame} flame */
function placeFrames({ frames }) {
  const free = [0];
  return frames.map(([depth, weight, name]) => {
    const left = free[depth];
    [free[depth], free[depth + 1]] = [left + weight, left];
    return { depth, weight, name, left };
  });
}

/** @param {Flame[]} flames */
export function flameGraphs(flames) {
  if (flames.length === 0) return make("p", { className: "note" }, "There are no samples or regions here.");
  const canvas = make("canvas", { role: "img", ariaLabel: "Flame graph" });
  const [area, caption] = [make("div", { className: "flame" }, canvas), make("span", { className: "note" })];
  let [flame, frames] = [flames[0], placeFrames(flames[0])];
  let focus = frames[0];
  const edges = (/** @type {PlacedFrame} */ it) =>
    [it.left, it.left + it.weight].map((at) => area.clientWidth * Math.min(1, Math.max(0, (at - focus.left) / focus.weight)));
  const describe = (/** @type {PlacedFrame} */ it) => `${quantity(it.weight, flame.unit)}, ${percent((100 * it.weight) / frames[0].weight)}`;

  function draw() {
    const shown = frames.filter((it) => edges(it)[1] - edges(it)[0] >= 0.5);
    const rows = Math.min(1 + Math.max(0, ...shown.map((it) => it.depth)), 400);
    const [pen, colours] = [blank(canvas, area.clientWidth, rows * FRAME_HEIGHT), palette()];
    for (const it of shown) {
      const [[left, right], top] = [edges(it), it.depth * FRAME_HEIGHT];
      pen.fillStyle = it.depth < focus.depth || it.depth === 0 ? colours.line : colours.of(it.name, "flame");
      pen.fillRect(left, top, Math.max(0.5, right - left - 1), FRAME_HEIGHT - 1);
      pen.fillStyle = colours.text;
      fitText(pen, it.name, left + 4, top + FRAME_HEIGHT / 2, right - left - 8);
    }
    caption.textContent = `${focus.name}: ${describe(focus)}`;
  }

  const under = (/** @type {MouseEvent} */ { offsetX, offsetY }) =>
    frames.find((it) => it.depth === Math.floor(offsetY / FRAME_HEIGHT) && edges(it)[0] <= offsetX && offsetX < edges(it)[1]);
  canvas.onmousemove = (event) => {
    const frame = under(event);
    showTip(event, frame ? [frame.name, describe(frame)] : []);
  };
  canvas.onmouseleave = (event) => showTip(event, []);
  canvas.onclick = (event) => {
    focus = under(event) ?? frames[0];
    draw();
  };
  const tabs = flames.map((it) => make("button", { ariaPressed: String(it === flame), onclick: () => choose(it) }, it.title));
  function choose(/** @type {Flame} */ chosen) {
    [flame, frames] = [chosen, placeFrames(chosen)];
    focus = frames[0];
    tabs.forEach((tab, index) => (tab.ariaPressed = String(flames[index] === flame)));
    draw();
  }
  keepDrawn(area, draw);
  return make("div", { className: "flames" }, make("div", { className: "tabs" }, ...tabs, caption), area);
}
