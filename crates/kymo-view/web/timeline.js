// Tracks over time. It asks for a picture of what is in sight, and stretches the last one meanwhile.
import { blank, fitText, keepDrawn, make, showTip } from "./dom.js";
import { LABELS, ROW, RULER, drawArrow, drawLevels, drawRuler, drawSlices } from "./drawing.js";
import { palette } from "./palette.js";
import { duration, instant, quantity } from "./units.js";

/** @typedef {import("./drawing.js").Track} Track */
/** @typedef {import("./drawing.js").Picture} Picture */
/** @typedef {import("./drawing.js").Spot} Spot */
/** @typedef {{top: number, height: number, group: string, track?: Track, rows: number}} Band with no rows, it shows the innermost frames */
/** @typedef {(tracks: string, from: number, to: number, columns: number) => Promise<Picture>} PictureSource */

const INNERMOST_ROW = 2 ** 20;
const GROUP_HEIGHT = 24;
const SHORTEST_VIEW = 50;
const COLUMN = 1.5;

export class Timeline {
  canvas = make("canvas", { role: "img", ariaLabel: "Timeline" });
  content = make("div", {}, this.canvas);
  element = make("div", { className: "timeline", tabIndex: 0 }, this.content);
  /** The groups that are closed, and the tracks that show all their rows. @type {Set<string | number>} */
  toggled = new Set();
  /** @type {Band[]} */
  bands = [];
  /** @type {Picture} */
  picture = { tracks: {}, names: {} };
  /** @type {number[] | null} */
  range = null;
  /** @type {(Spot & {arrows?: {isTarget: boolean, spot: Spot}[]}) | null} */
  picked = null;
  from = 0;
  to = 0;
  wanted = "";
  asked = "";
  isAsking = false;
  /** @type {(track: number, row: number, time: number) => void} */
  onPick = () => {};
  /** Without it, no range can be selected. @type {((range: number[]) => void) | null} */
  onRange = null;

  /**
   * @param {{extent: number[], tracks: Track[]}} outline
   * @param {PictureSource} source
   */
  constructor({ extent: [from, to], tracks }, source) {
    this.extent = [from, Math.max(to, from + SHORTEST_VIEW)];
    [this.from, this.to] = [this.extent[0], this.extent[1]];
    this.tracks = tracks;
    this.source = source;
    tracks.filter((it) => it.isIdle).forEach((it) => this.toggled.add(it.group));
    this.arrange();
    this.listen();
    keepDrawn(this.element, () => this.update());
  }

  get scale() {
    return (this.element.clientWidth - LABELS) / (this.to - this.from);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + (x - LABELS) / this.scale;
  }

  arrange() {
    let top = RULER;
    this.bands = [];
    const add = (/** @type {Omit<Band, "top">} */ band) => {
      this.bands.push({ ...band, top });
      top += band.height;
    };
    for (const track of this.tracks) {
      const { group } = track;
      if (group !== this.bands.at(-1)?.group) add({ group, height: GROUP_HEIGHT, rows: 0 });
      const rows = track.counter ? 2 : this.toggled.has(track.id) ? track.rows : track.foldedRows;
      if (!this.toggled.has(group)) add({ group, track, rows, height: Math.max(1, rows) * ROW + 5 });
    }
    this.content.style.height = `${top}px`;
  }

  inSight() {
    const { scrollTop, clientHeight } = this.element;
    return this.bands.filter((it) => it.top + it.height > scrollTop && it.top < scrollTop + clientHeight);
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  show(from, to) {
    const [first, last] = this.extent;
    const length = Math.min(last - first, Math.max(SHORTEST_VIEW, to - from));
    this.from = Math.min(last - length, Math.max(first, (from + to - length) / 2));
    this.to = this.from + length;
    this.update();
  }

  /**
   * @param {number} factor
   * @param {number} time stays where it is
   */
  zoom(factor, time) {
    this.show(time + (this.from - time) * factor, time + (this.to - time) * factor);
  }

  /** @param {Spot} spot */
  reveal(spot) {
    const track = this.tracks.find((it) => it.id === spot.track);
    if (track) this.toggled.delete(track.group);
    if (track && spot.row >= track.foldedRows) this.toggled.add(track.id);
    this.arrange();
    this.element.scrollTop += (this.middleOf(spot) ?? 0) - this.element.clientHeight / 2;
    const margin = 2 * (spot.end - spot.start);
    this.show(spot.start - margin, spot.end + margin);
  }

  /** @param {Spot} spot */
  middleOf({ track, row }) {
    const band = this.bands.find((it) => it.track?.id === track);
    return band && band.top + 2 + (Math.min(row, Math.max(0, band.rows - 1)) + 0.5) * ROW - this.element.scrollTop;
  }

  async update() {
    this.draw();
    const tracks = this.inSight().flatMap((it) => (it.track ? [`${it.track.id}:${it.rows}`] : []));
    const [from, to, columns] = [Math.floor(this.from), Math.ceil(this.to), Math.ceil((this.element.clientWidth - LABELS) / COLUMN)];
    const question = [tracks, from, to, columns].join(" ");
    this.element.ariaBusy = String(this.isAsking || question !== this.asked);
    Object.assign(this.element.dataset, { from, to });
    if (this.isAsking || question === this.asked || columns <= 0) return;
    [this.isAsking, this.asked] = [true, question];
    try {
      this.picture = await this.source(tracks.join(), from, to, columns);
    } finally {
      this.isAsking = false;
    }
    await this.update();
  }

  draw() {
    const { element, from, to, scale } = this;
    const [width, height] = [element.clientWidth, Math.min(element.clientHeight, this.content.offsetHeight)];
    if (width <= LABELS) return;
    const [pen, colours] = [blank(this.canvas, width, height), palette()];
    const sheet = { pen, colours, from, to, width, height, x: (/** @type {number} */ time) => LABELS + (time - from) * scale };
    for (const { track, group, rows, ...band } of this.inSight()) {
      const top = band.top - element.scrollTop;
      pen.fillStyle = track ? colours.line : colours.page;
      pen.fillRect(0, track ? top + band.height - 1 : top, width, track ? 0.5 : band.height);
      pen.fillStyle = colours.text;
      if (!track) {
        pen.font = `600 ${pen.font}`;
        pen.fillText(`${this.toggled.has(group) ? "▸" : "▾"}  ${group}`, 6, top + GROUP_HEIGHT / 2);
        pen.font = pen.font.replace("600 ", "");
        continue;
      }
      fitText(pen, track.label, 20, top + 2 + ROW / 2, LABELS - 26);
      pen.fillStyle = colours.faint;
      if (track.rows > track.foldedRows) pen.fillText(rows < track.rows ? "▸" : "▾", 9, top + 2 + ROW / 2);
      const drawing = this.picture.tracks[track.id];
      if (track.counter) drawLevels(sheet, drawing?.levels ?? [], track.counter, top + 2);
      drawing?.rows.slice(0, rows || 1).forEach((it, row) => drawSlices(sheet, it, this.picture.names, top + 2 + row * ROW, this.wanted));
    }
    pen.save();
    pen.clip(new Path2D(`M${LABELS},0 H${width} V${height} H${LABELS} z`));
    this.drawPicked(sheet);
    pen.restore();
    drawRuler(sheet);
    if (this.range) {
      const [left, right] = this.range.map((it) => Math.max(LABELS, sheet.x(it)));
      Object.assign(pen, { fillStyle: colours.accent, globalAlpha: 0.15 }).fillRect(left, 0, right - left, height);
    }
  }

  /** @param {import("./drawing.js").Sheet} sheet */
  drawPicked(sheet) {
    const [{ picked }, { pen, width }] = [this, sheet];
    const x = (/** @type {number} */ time) => Math.min(2 * width, Math.max(-width, sheet.x(time)));
    const y = picked && this.middleOf(picked);
    if (!picked || !y) return;
    Object.assign(pen, { strokeStyle: sheet.colours.text, lineWidth: 2 });
    pen.strokeRect(x(picked.start), y - ROW / 2, Math.max(1, x(picked.end) - x(picked.start)), ROW - 1);
    for (const { isTarget, spot } of picked.arrows ?? []) {
      const [tail, head] = isTarget ? [picked, spot] : [spot, picked];
      const [tailY, headY] = [this.middleOf(tail), this.middleOf(head)];
      // A receive may have begun to wait before its message was sent.
      if (tailY && headY) drawArrow(sheet, [x(tail.start), tailY], [x(head.start < tail.start ? head.end : head.start), headY]);
    }
  }

  /** @param {MouseEvent} event */
  under({ offsetX, offsetY }) {
    const y = offsetY + this.element.scrollTop;
    const band = this.bands.find((it) => offsetY >= RULER && it.top <= y && y < it.top + it.height);
    const [row, time, near] = [Math.floor((y - (band?.top ?? 0) - 2) / ROW), this.timeAt(offsetX), 3 / this.scale];
    const drawing = offsetX < LABELS ? undefined : this.picture.tracks[band?.track?.id ?? -1];
    const within = (/** @type {number} */ margin) => drawing?.rows[row]?.find(([start, end]) => start - margin <= time && time <= end + margin);
    const level = band?.track?.counter?.isIncrease ? drawing?.levels.find((it) => it[0] >= time) : drawing?.levels.findLast((it) => it[0] <= time);
    return { band, row, time, slice: within(0) ?? within(near), level };
  }

  /** @param {MouseEvent} event */
  hover(event) {
    const { band, time, slice, level } = this.under(event);
    const counter = band?.track?.counter;
    if (slice) showTip(event, [this.picture.names[slice[2]][0], duration(slice[1] - slice[0])]);
    else if (level && counter) showTip(event, [quantity(level[3], counter.unit), `at ${instant(time, 1 / this.scale)}`]);
    else showTip(event, band?.track && event.offsetX < LABELS ? [band.track.label] : []);
  }

  /** @param {MouseEvent} event */
  click(event) {
    const { band, row, time, slice } = this.under(event);
    [this.range, this.picked] = [null, null];
    if (band?.track && slice) {
      this.onPick(band.track.id, band.rows === 0 ? INNERMOST_ROW : row, Math.round(Math.min(slice[1], Math.max(slice[0], time))));
    } else if (band && (!band.track || event.offsetX < LABELS)) {
      const key = band.track?.id ?? band.group;
      if (!this.toggled.delete(key)) this.toggled.add(key);
      this.arrange();
    }
    this.update();
  }

  listen() {
    const { canvas, element } = this;
    /** @type {{x: number, time: number, selects: boolean, hasMoved: boolean} | null} */
    let drag = null;
    let pointer = NaN;
    const pan = (/** @type {number} */ time) => this.show(this.from + time, this.to + time);
    element.onscroll = () => this.update();
    canvas.onpointerdown = (event) => {
      const selects = this.onRange !== null && (event.shiftKey || event.offsetY < RULER);
      drag = { x: event.offsetX, time: this.timeAt(event.offsetX), selects, hasMoved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      pointer = event.offsetX;
      if (!drag) return this.hover(event);
      drag.hasMoved ||= Math.abs(pointer - drag.x) > 3;
      if (drag.hasMoved && drag.selects) this.range = [drag.time, this.timeAt(pointer)].sort((a, b) => a - b);
      if (drag.hasMoved) pan(drag.selects ? 0 : drag.time - this.timeAt(pointer));
    };
    canvas.onpointerup = (event) => {
      if (!drag?.hasMoved) this.click(event);
      else if (drag.selects && this.range) this.onRange?.(this.range);
      drag = null;
    };
    canvas.onpointerleave = (event) => showTip(event, []);
    canvas.onwheel = (event) => {
      if (event.ctrlKey || event.metaKey || event.offsetY < RULER) this.zoom(2 ** (event.deltaY / 200), this.timeAt(Math.max(LABELS, event.offsetX)));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / this.scale);
      else return;
      event.preventDefault();
    };
    element.onkeydown = (event) => {
      const [length, time] = [this.to - this.from, pointer > LABELS ? this.timeAt(pointer) : (this.from + this.to) / 2];
      const actions = /** @type {Record<string, () => void>} */ ({
        KeyW: () => this.zoom(1 / 1.5, time),
        KeyS: () => this.zoom(1.5, time),
        KeyA: () => pan(-length / 8),
        KeyD: () => pan(length / 8),
        KeyF: () => (this.picked ? this.reveal(this.picked) : this.show(this.extent[0], this.extent[1])),
      });
      if (!event.ctrlKey && !event.metaKey && !event.altKey) actions[event.code]?.();
    };
  }
}
