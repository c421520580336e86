import { make } from "./dom.js";
import { duration } from "./units.js";

/** @typedef {{kind: string, message: string, next_step: string, cost_ns: number, share: number}} Finding */

/**
 * Sets commands and flags apart.
 * @param {string} text
 */
export const withCode = (text) => text.split(/(`[^`]+`|--[a-z-]+)/).map((it, index) => (index % 2 ? make("code", {}, it.replaceAll("`", "")) : it));

/** @param {Finding[]} findings */
export function findingList(findings) {
  if (findings.length === 0) return make("p", { className: "note" }, "No single fault stands out.");
  const card = (/** @type {Finding} */ it) =>
    make(
      "li",
      {},
      make("div", { className: "cost" }, make("b", {}, duration(it.cost_ns)), `${Math.round(it.share)}% of the time`),
      make("div", {}, make("h3", {}, it.kind.replaceAll("_", " ").replace("gpu", "GPU")), make("p", {}, it.message), make("p", { className: "next" }, ...withCode(it.next_step))),
    );
  return make("ol", { className: "findings" }, ...findings.map(card));
}
