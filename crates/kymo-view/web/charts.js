// The report's smaller pictures: causal curves, the communication matrix, and annotated source.
import { blank, keepDrawn, make, showTip } from "./dom.js";
import { withCode } from "./findings.js";
import { palette } from "./palette.js";
import { count, percent, size } from "./units.js";

/** @typedef {{selection: string, point: string, latency: boolean, virtual_speedup: number, predicted_speedup: number, low: number, high: number}} Prediction */
/** @typedef {{ranks: number, step: number, cells: [from: number, to: number, count: number, bytes: number][]}} Matrix */
/** @typedef {{file: string, isNewer: boolean, lines: [number, number | null, string][]}} Source */

/**
 * One candidate's predictions, inside the band of their intervals.
 * @param {Prediction[]} points
 * @param {number[]} limits
 */
function curve(points, [least, most]) {
  const [width, height, canvas] = [300, 190, make("canvas", { role: "img" })];
  const x = (/** @type {number} */ speedup) => 42 + ((width - 60) * speedup) / 100;
  const y = (/** @type {number} */ gain) => 8 + (height - 32) * Math.min(1, Math.max(0, (most - gain) / (most - least)));
  const through = (/** @type {"low" | "high" | "predicted_speedup"} */ key) => points.map((it) => `L${x(it.virtual_speedup)},${y(it[key])}`);
  const lines = points.map((it) => `${it.virtual_speedup}% faster: ${percent(it.predicted_speedup)}, from ${percent(it.low)} to ${percent(it.high)}`);
  canvas.ariaLabel = lines.join(". ");
  canvas.onmousemove = (event) => showTip(event, lines);
  canvas.onmouseleave = (event) => showTip(event, []);
  keepDrawn(canvas, () => {
    const [pen, colours] = [blank(canvas, width, height), palette()];
    for (let gain = least; gain <= most; gain += most - least > 70 ? 20 : 10) {
      Object.assign(pen, { fillStyle: gain === 0 ? colours.faint : colours.line }).fillRect(x(0), y(gain), x(100) - x(0), 1);
      Object.assign(pen, { fillStyle: colours.faint, textAlign: "right" }).fillText(`${gain}%`, x(0) - 6, y(gain));
    }
    pen.textAlign = "center";
    [0, 25, 50, 75, 100].forEach((it) => pen.fillText(`${it}%`, x(it), height - 10));
    Object.assign(pen, { fillStyle: colours.accent, strokeStyle: colours.accent, lineWidth: 2, globalAlpha: 0.2 });
    pen.fill(new Path2D([`M${x(0)},${y(0)}`, ...through("high"), ...through("low").reverse()].join("")));
    pen.globalAlpha = 1;
    pen.stroke(new Path2D([`M${x(0)},${y(0)}`, ...through("predicted_speedup")].join("")));
    points.forEach((it) => pen.fillRect(x(it.virtual_speedup) - 2.5, y(it.predicted_speedup) - 2.5, 5, 5));
  });
  return make("figure", {}, make("figcaption", { title: points[0].selection }, points[0].selection.replace(/^\/.*\//, "")), canvas);
}

/**
 * @param {Prediction[]} predictions
 * @param {{name: string, latency: boolean, verdict: string}} point
 */
export function causalCurves(predictions, { name, latency, verdict }) {
  const own = predictions.filter((it) => it.point === name && it.latency === latency);
  const gains = own.map((it) => it.predicted_speedup / 20);
  const limits = [20 * Math.max(-5, Math.floor(Math.min(-0.1, ...gains))), 20 * Math.ceil(Math.max(0.1, ...gains))];
  const curves = [...new Set(own.map((it) => it.selection))].map((code) => curve(own.filter((it) => it.selection === code), limits));
  const words = `The fall in the ${latency ? "latency" : "period"} of ${name}, by how much faster the code is made, with 95% intervals. ${verdict}.`;
  return make("div", {}, make("p", { className: "note" }, ...withCode(words)), make("div", { className: "curves" }, ...curves));
}

/** @param {Matrix} matrix */
export function messageMatrix({ ranks, step, cells }) {
  const side = Math.ceil(ranks / step);
  const [margin, cell, canvas] = [64, Math.min(72, 512 / side), make("canvas", { role: "img", ariaLabel: "Messages between ranks" })];
  const label = (/** @type {number} */ index) => (step > 1 ? `${index * step}-${Math.min(ranks, (index + 1) * step) - 1}` : `${index}`);
  const most = Math.max(1, ...cells.map((it) => it[3]));
  keepDrawn(canvas, () => {
    const [pen, colours] = [blank(canvas, margin + side * cell, 24 + side * cell), palette()];
    Object.assign(pen, { fillStyle: colours.page, textAlign: "center" }).fillRect(margin, 24, side * cell, side * cell);
    for (const [from, to, , bytes] of cells) {
      Object.assign(pen, { fillStyle: colours.accent, globalAlpha: 0.12 + (0.5 * bytes) / most });
      pen.fillRect(margin + to * cell, 24 + from * cell, cell - 1, cell - 1);
      Object.assign(pen, { fillStyle: colours.text, globalAlpha: 1 });
      if (cell > 56) pen.fillText(size(bytes), margin + (to + 0.5) * cell, 24 + (from + 0.5) * cell);
    }
    pen.fillStyle = colours.faint;
    for (let index = 0; index < side; index += Math.ceil(56 / cell)) {
      pen.fillText(`to ${label(index)}`, margin + (index + 0.5) * cell, 12);
      pen.fillText(`from ${label(index)}`, margin / 2, 24 + (index + 0.5) * cell, margin);
    }
  });
  canvas.onmousemove = (event) => {
    const it = cells.find(([from, to]) => from === Math.floor((event.offsetY - 24) / cell) && to === Math.floor((event.offsetX - margin) / cell));
    showTip(event, it ? [`rank ${label(it[0])} to rank ${label(it[1])}`, `${size(it[3])} in ${count(it[2])} messages`] : []);
  };
  canvas.onmouseleave = (event) => showTip(event, []);
  return canvas;
}

/** @param {Source} source */
export function annotatedSource({ file, isNewer, lines }) {
  const most = Math.max(...lines.map((it) => it[1] ?? 0));
  const rows = lines.map(([number, share, text], index) => {
    const figure = make("td", {}, share ? percent(share) : "");
    figure.style.setProperty("--bar", `${(100 * (share ?? 0)) / most}%`);
    const className = index > 0 && lines[index - 1][0] !== number - 1 ? "after-gap" : "";
    return make("tr", { className }, figure, make("td", { className: "note" }, `${number}`), make("td", { className: "code" }, text));
  });
  const title = make("h3", {}, file, isNewer ? " (changed since the run)" : "");
  return make("div", { className: "source" }, title, make("table", {}, ...rows));
}
