// Draws the parts of a timeline.
import { fitText } from "./dom.js";
import { instant, quantity } from "./units.js";

/** @typedef {{unit: string, highest: number, isIncrease: boolean}} Counter */
/** @typedef {{id: number, group: string, label: string, rows: number, foldedRows: number, isIdle: boolean, counter: Counter | null}} Track */
/** @typedef {[start: number, end: number, name: number, cover: number]} Slice */
/** @typedef {[time: number, least: number, most: number, last: number]} Level */
/** @typedef {{tracks: Record<number, {rows: Slice[][], levels: Level[]}>, names: Record<number, [string, string]>}} Picture */
/** @typedef {{track: number | null, row: number, start: number, end: number, name: string, category: string}} Spot */
/** @typedef {{pen: CanvasRenderingContext2D, colours: import("./palette.js").Palette, from: number, to: number, width: number, height: number, x: (time: number) => number}} Sheet */

export const LABELS = 230;
export const RULER = 24;
export const ROW = 17;
/** How often counters are read. A reading that says nothing new is not stored. */
const READING_PERIOD = 1e8;

/** @param {Sheet} sheet */
export function drawRuler({ pen, colours, from, to, width, height, x }) {
  const rough = ((to - from) * 130) / (width - LABELS);
  const power = 10 ** Math.floor(Math.log10(Math.max(1, rough)));
  const step = power * ([1, 2, 5].find((it) => it * power >= rough) ?? 10);
  pen.fillStyle = colours.panel;
  pen.fillRect(0, 0, width, RULER);
  for (let time = Math.ceil(from / step) * step; time < to; time += step) {
    pen.fillStyle = colours.faint;
    pen.fillText(instant(time, step), x(time) + 4, RULER / 2);
    pen.globalAlpha = 0.15;
    pen.fillRect(Math.round(x(time)), 0, 1, height);
    pen.globalAlpha = 1;
  }
}

/**
 * Those whose names lack `wanted` are pale.
 * @param {Sheet} sheet
 * @param {Slice[]} slices
 * @param {Picture["names"]} names
 * @param {number} top
 * @param {string} wanted
 */
export function drawSlices({ pen, colours, width, x }, slices, names, top, wanted) {
  /** @type {Map<number, [string, number]>} */
  const looks = new Map();
  for (const [start, end, id, cover] of slices) {
    if (x(end) < LABELS || x(start) > width) continue;
    const [left, right, [name, category]] = [Math.max(LABELS, x(start)), Math.min(width, x(end)), names[id]];
    const [colour, strength] = looks.get(id) ?? [colours.of(name, category), name.toLowerCase().includes(wanted) ? 1 : 0.2];
    looks.set(id, [colour, strength]);
    Object.assign(pen, { fillStyle: colour, globalAlpha: strength * (0.5 + cover / 200) });
    pen.fillRect(left, top, Math.max(1, right - left - (right - left > 6 ? 0.6 : 0)), ROW - 1);
    Object.assign(pen, { fillStyle: colours.text, globalAlpha: strength });
    fitText(pen, name, left + 3, top + ROW / 2, right - left - 6);
  }
  pen.globalAlpha = 1;
}

/**
 * @param {Sheet} sheet
 * @param {Level[]} levels
 * @param {Counter} counter
 * @param {number} top
 */
export function drawLevels({ pen, colours, width, x }, levels, { unit, highest, isIncrease }, top) {
  const [bottom, line] = [top + 2 * ROW - 1, new Path2D()];
  const y = (/** @type {number} */ value) => bottom - ((2 * ROW - 4) * value) / highest;
  const clamped = (/** @type {number} */ time) => Math.min(width, Math.max(LABELS, x(time)));
  Object.assign(pen, { fillStyle: colours.accent, strokeStyle: colours.accent, globalAlpha: 0.22 });
  levels.forEach(([time, , most, last], index) => {
    // An increase has happened before its reading, and a level holds after it.
    const times = isIncrease ? [Math.max(levels[index - 1]?.[0] ?? 0, time - READING_PERIOD), time] : [time, levels[index + 1]?.[0] ?? Infinity];
    const [[left, right], level] = [times.map(clamped), y(isIncrease ? most : last)];
    if (right <= LABELS) return;
    pen.fillRect(left, level, Math.max(1, right - left), bottom - level);
    if (isIncrease) line.moveTo(left, level);
    [y(most), level].forEach((at) => line.lineTo(left, at));
    line.lineTo(right, level);
  });
  pen.globalAlpha = 1;
  pen.stroke(line);
  pen.fillStyle = colours.faint;
  fitText(pen, `up to ${quantity(highest, unit)}${isIncrease ? " a reading" : ""}`, 20, top + 1.4 * ROW, LABELS - 26);
}

/**
 * @param {Sheet} sheet
 * @param {number[]} tail
 * @param {number[]} head
 */
export function drawArrow({ pen, colours }, [fromX, fromY], [toX, toY]) {
  Object.assign(pen, { strokeStyle: colours.text, fillStyle: colours.text, lineWidth: 1.3 });
  pen.stroke(new Path2D(`M${fromX},${fromY} C${fromX + 30},${fromY} ${toX - 36},${toY} ${toX - 6},${toY}`));
  pen.fill(new Path2D(`M${toX},${toY} l-7,-4 v8 z`));
}
