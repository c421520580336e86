// A name keeps its colour in every picture.

/** The hue around which each category's names lie, and how far they may stray. */
const HUES = /** @type {Record<string, [number, number]>} */ ({
  mpi: [345, 30],
  nccl: [345, 30],
  pthread: [15, 20],
  ompt: [30, 20],
  cuda_api: [205, 40],
  rocm_hip_api: [205, 40],
  cuda_kernel_dispatch: [135, 110],
  rocm_kernel_dispatch: [135, 110],
  cuda_memory_copy: [45, 20],
  rocm_memory_copy: [45, 20],
  nvtx: [270, 70],
  user: [270, 70],
  pytorch: [300, 80],
  flame: [28, 46],
});
const STATE_COLOURS = /** @type {Record<string, string>} */ ({ running: "--running", preempted: "--preempted", blocked: "--line" });

/** The current theme's colours. */
export function palette() {
  const style = getComputedStyle(document.documentElement);
  const own = (/** @type {string} */ name) => style.getPropertyValue(name);
  const shade = document.documentElement.dataset.theme === "dark" ? "42% 37%" : "68% 77%";
  /** @type {(name: string, category: string) => string} */
  const of = (name, category) => {
    if (category === "thread_state") return own(STATE_COLOURS[name]);
    let hash = 0;
    for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x9e3779b1) >>> 0;
    const [middle, spread] = HUES[category] ?? [160, 260];
    return `hsl(${middle + spread * (hash / 2 ** 32 - 0.5)} ${shade})`;
  };
  const [text, faint, line, accent, panel, page] = ["--text", "--faint", "--line", "--accent", "--panel", "--page"].map(own);
  return { of, text, faint, line, accent, panel, page };
}

/** @typedef {ReturnType<typeof palette>} Palette */
