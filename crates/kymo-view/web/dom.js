// Builds elements. Text only ever becomes text nodes, so no name can be taken for markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** What Kymo has put into the page. */
export function pageData() {
  return JSON.parse(document.getElementById("data")?.textContent ?? "");
}

const tip = make("div", { className: "tip", hidden: true });

/**
 * Shows lines beside the pointer, or hides them if there are none.
 * @param {MouseEvent} event
 * @param {string[]} lines
 */
export function showTip(event, lines) {
  tip.replaceChildren(...lines.map((line) => make("div", {}, line)));
  tip.hidden = lines.length === 0;
  document.body.append(tip);
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8))}px`;
  const below = event.clientY + 18;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8}px`;
}

/**
 * Clears a canvas, at the screen's own resolution.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function blank(canvas, width, height) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
}

/**
 * Writes as much of a text as has room.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {number} room
 */
export function fitText(pen, text, x, y, room) {
  if (room < 18) return;
  const width = pen.measureText(text).width;
  const fitting = width <= room ? text : `${text.slice(0, (text.length * room) / width - 2)}…`;
  pen.fillText(fitting, x, y, room);
}

/**
 * Calls `draw` whenever the element's size or the theme changes.
 * @param {HTMLElement} element
 * @param {() => void} draw
 */
export function keepDrawn(element, draw) {
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(element);
  addEventListener("theme", draw);
}

/**
 * The bar at the top of both pages.
 * @param {{command: string, facts: string[]}} heading
 * @param {Node[]} tools
 */
export function header({ command, facts }, ...tools) {
  const { dataset } = document.documentElement;
  dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const switchTheme = () => {
    dataset.theme = dataset.theme === "dark" ? "light" : "dark";
    dispatchEvent(new Event("theme"));
  };
  document.title = `${command} · Kymo`;
  const title = make("div", {}, make("h1", { title: command }, command), make("p", {}, facts.join(" · ")));
  const theme = make("button", { id: "theme", onclick: switchTheme }, "Light / dark");
  return make("header", {}, make("b", { className: "logo" }, "Kymo"), title, ...tools, theme);
}
