// Figures, as people read them.

/**
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  let power = 0;
  while (power < units.length - 1 && Math.abs(value) >= step ** (power + 1)) power++;
  const figure = value / step ** power;
  const decimals = power === 0 || figure >= 100 ? 0 : figure >= 10 ? 1 : 2;
  return `${figure.toFixed(decimals)} ${units[power]}`;
}

/** @param {number} nanoseconds */
export const duration = (nanoseconds) => scaled(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);

/** @param {number} bytes */
export const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** @param {number} number */
export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 2 });

/** @param {number} share in percent */
export const percent = (share) => `${share.toFixed(1)}%`;

/**
 * @param {number} value
 * @param {string} unit
 */
export function quantity(value, unit) {
  if (unit === "ns") return duration(value);
  if (unit === "B" || unit === "B/s") return size(value) + unit.slice(1);
  if (unit === "Hz") return scaled(value, 1000, ["Hz", "kHz", "MHz", "GHz"]);
  return `${count(value)} ${unit}`.trim();
}

/**
 * A time in the run, with enough digits to tell it from one that is `step` later.
 * @param {number} nanoseconds
 * @param {number} step
 */
export function instant(nanoseconds, step) {
  const decimals = Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(step))));
  return `${(nanoseconds / 1e9).toFixed(decimals)} s`;
}
