// Each kernel's arithmetic rate by its intensity, under the roofs of its GPU. Both axes are logarithmic.
import { blank, fitText, keepDrawn, make, showTip } from "./dom.js";
import { palette } from "./palette.js";
import { count, duration, percent } from "./units.js";

/**
 * @typedef {{kernel: string, total_ns: number, flops_per_byte: number, gigaflops_per_second: number, percent_of_roof: number, bound: string,
 *   peak_gigabytes_per_second: number, peak_gigaflops_per_second: number, peak_tensor_gigaflops_per_second: number | null}} Point
 */

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM, LABELLED] = [820, 400, 74, 14, 40, 8];
/** A label has no room for them. */
const SCOPES = /^void |(\w+|\(anonymous namespace\))::/g;

/**
 * The powers of ten around some values, and where a value lies between two places.
 * @param {number[]} values
 * @param {number} from
 * @param {number} to
 */
function axis(values, from, to) {
  const [least, most] = [Math.floor(Math.log10(Math.min(...values) / 1.5)), Math.ceil(Math.log10(Math.max(...values) * 1.5))];
  const at = (/** @type {number} */ value) => from + ((to - from) * (Math.log10(value) - least)) / (most - least);
  return { at, ticks: Array.from({ length: most - least + 1 }, (_, step) => 10 ** (least + step)) };
}

/** @param {Point[]} points the longest first */
export function roofline(points) {
  const { peak_gigabytes_per_second: bandwidth, peak_gigaflops_per_second: plain, peak_tensor_gigaflops_per_second: tensor } = points[0];
  const roofs = Object.entries({ "single precision": plain, ...(tensor ? { "tensor cores": tensor } : {}) });
  const x = axis([...points.map((it) => it.flops_per_byte), ...roofs.map((it) => it[1] / bandwidth)], LEFT, WIDTH - 24);
  const y = axis([...points.map((it) => it.gigaflops_per_second), ...roofs.map((it) => it[1]), x.ticks[0] * bandwidth * 1.5], HEIGHT - BOTTOM, TOP);
  const radius = (/** @type {Point} */ it) => 3 + 6 * Math.sqrt(it.total_ns / points[0].total_ns);
  const describe = (/** @type {Point} */ it) => [
    it.kernel,
    `${count(it.gigaflops_per_second)} GFLOP/s at ${count(it.flops_per_byte)} FLOP a byte, for ${duration(it.total_ns)}`,
    `${percent(it.percent_of_roof)} of its roof, which is ${it.bound}`,
  ];
  const canvas = make("canvas", { role: "img", ariaLabel: points.slice(0, LABELLED).flatMap(describe).join(". ") });
  keepDrawn(canvas, () => {
    const [pen, colours] = [blank(canvas, WIDTH, HEIGHT), palette()];
    const write = (/** @type {CanvasTextAlign} */ textAlign, fillStyle = colours.faint) => Object.assign(pen, { textAlign, fillStyle });
    for (const tick of x.ticks) {
      write("center", colours.line).fillRect(x.at(tick), TOP, 1, HEIGHT - BOTTOM - TOP);
      write("center").fillText(tick.toLocaleString("en", { maximumSignificantDigits: 1 }), x.at(tick), HEIGHT - BOTTOM + 12);
    }
    for (const tick of y.ticks) {
      write("right", colours.line).fillRect(LEFT, y.at(tick), WIDTH - 24 - LEFT, 1);
      write("right").fillText(tick.toLocaleString("en", { maximumSignificantDigits: 1 }), LEFT - 6, y.at(tick));
    }
    write("center").fillText("GFLOP/s by FLOP a byte of device memory", WIDTH / 2, HEIGHT - 9);
    Object.assign(pen, { strokeStyle: colours.accent, lineWidth: 2 });
    for (const [name, rate] of roofs) {
      pen.stroke(new Path2D(`M${LEFT},${y.at(x.ticks[0] * bandwidth)}L${x.at(rate / bandwidth)},${y.at(rate)}H${WIDTH - 24}`));
      write("right", colours.accent).fillText(`${name}: ${count(rate / 1000)} TFLOP/s`, WIDTH - 28, y.at(rate) - 9);
    }
    write("left", colours.accent).fillText(`memory: ${count(Math.round(bandwidth))} GB/s`, LEFT + 6, TOP + 10);
    points.forEach((it, rank) => {
      const [left, top] = [x.at(it.flops_per_byte), y.at(it.gigaflops_per_second)];
      Object.assign(pen, { fillStyle: colours.of(it.kernel, "cuda_kernel_dispatch"), strokeStyle: colours.text, lineWidth: 1 }).beginPath();
      pen.arc(left, top, radius(it), 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
      if (rank < LABELLED) fitText(write("left", colours.text), it.kernel.replace(SCOPES, ""), left + radius(it) + 3, top + 9, Math.min(200, WIDTH - left - 12));
    });
  });
  canvas.onmousemove = (event) => {
    const isUnder = (/** @type {Point} */ it) => Math.hypot(x.at(it.flops_per_byte) - event.offsetX, y.at(it.gigaflops_per_second) - event.offsetY) <= radius(it) + 2;
    showTip(event, points.filter(isUnder).slice(0, 1).flatMap(describe));
  };
  canvas.onmouseleave = (event) => showTip(event, []);
  return canvas;
}
