// The tables of the report: each has a title, its list in `kymo report --json`, its columns, and
// perhaps a test of whether its rows say anything.
import { count, duration, percent, quantity, size } from "./units.js";

/** @typedef {import("./table.js").Column} Column */
/** @typedef {import("./table.js").Row} Row */

/** @type {Column[]} */
const TIMED = [["total", "total_ns", duration], ["mean", (it) => it.total_ns / (it.calls || 1), duration], ["calls", "calls", count], ["size", "bytes", size]];
/** @type {Column} */
const STALL = ["commonest stall", (it) => Object.keys(it.stalls).sort((a, b) => it.stalls[b] - it.stalls[a])[0]];
const inOwnUnit = (/** @type {number} */ value, /** @type {Row} */ row) => quantity(value, row.unit);

/** @type {[title: string, list: string, columns: Column[], isTelling?: (rows: Row[]) => boolean][]} */
export const TABLES = [
  ["Critical path", "critical_path/legs", [["thread or stream", "name"], ["mostly in", "label"], ["time", "total_ns", duration], ["share", "share", percent], ["waiting", "waiting_ns", duration]], (rows) => rows.length > 1],
  ["Repeated regions", "repeated", [["region", "label"], ["median", "median_ns", duration], ["99th percentile", "p99_ns", duration], ["slowest", "max_ns", duration], ["slowest at", "slowest_at_ns", duration], ["calls", "calls", count]]],
  ["Functions", "samples/functions", [["function", "label"], ["own samples", "self", count], ["with callees", "total", count]]],
  ["Regions", "regions", [["region", "label"], ["category", "category"], ["self without probes", "compensated_self_ns", duration], ["self", "self_ns", duration], ...TIMED]],
  ["Kernels", "kernels", [["kernel", "name"], ...TIMED]],
  ["Copies", "copies", [["kind", "name"], ...TIMED]],
  ["Collectives", "collectives", [["call", "name"], ...TIMED]],
  ["GPU counters", "gpu_counters", [["kernel", "kernel"], ["counter", "counter"], ["mean", "mean", count], ["highest", "max", count], ["dispatches", "dispatches", count]]],
  ["GPU lines", "pc_samples/lines", [["line", "source"], ["function", "function"], ["samples", "samples", count], ["issued", "issued", count], STALL]],
  ["GPU instructions", "pc_samples/instructions", [["instruction", "instruction"], ["line", "source"], ["samples", "samples", count], STALL]],
  ["Over the ranks", "over_ranks", [["region or kernel", "label"], ["max", "max_ns", duration], ["mean", "mean_ns", duration], ["min", "min_ns", duration], ["longest at rank", "max_rank"]]],
  ["Waits", "waits/stacks", [["stack, innermost first", (it) => it.labels.join(" < ")], ["blocked", "total_ns", duration], ["waits", "count", count]]],
  ["Locks", "locks", [["call", "call"], ["object", "address"], ["holder", "holder_tid"], ["waited", "total_ns", duration], ["waits", "waits", count]]],
  ["Threads", "per_thread", [["thread", (it) => `${it.name} ${it.tid}`], ["top function", (it) => it.functions[0]?.label], ["running", "running_ns", duration], ["pre-empted", "preempted_ns", duration], ["blocked", "blocked_ns", duration]], (rows) => rows[0].running_ns > 0],
  ["Processes", "processes", [["command", "command"], ["pid", "pid"], ["rank", "rank"], ["host", "host"], ["exit code", "exit_code"], ["signal", "signal"]]],
  ["Counter totals", "counters", [["counter", "name"], ["pid", "pid"], ["tid", "tid"], ["GPU", "device"], ["total", "total", inOwnUnit], ["mean", "mean", inOwnUnit], ["highest", "max", inOwnUnit]]],
];
