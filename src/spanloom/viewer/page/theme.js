// Colours for the canvases, from the style sheet and a palette that the server's bytes index.

import { byId, make } from "./dom.js";
import { on, state, update } from "./state.js";

export const COLOUR_MASK = 63;
export const DIMMED = 128;
const EDGE = 64;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export const colours = {
  paper: "",
  shade: "",
  line: "",
  grid: "",
  ink: "",
  faint: "",
  accent: "",
  device: "",
  warning: "",
};
/** The pixel for each byte of a frame, then for a plot's body and its line. */
export const palette = new Uint32Array(258);
export const [PLOT_BODY, PLOT_LINE] = [256, 257];

export function isDark() {
  return state.theme ? state.theme === "dark" : prefersDark.matches;
}

/** @param {number} byte */
export function colourOf(byte) {
  const number = byte & COLOUR_MASK;
  const hue = (number * 137.508) % 360;
  const edge = byte & EDGE ? 0.14 : 0;
  if (byte & DIMMED) return `oklch(${(isDark() ? 0.33 : 0.91) - edge / 3} 0.005 ${hue})`;
  const lightness = (isDark() ? 0.47 : 0.74) + (number % 3) * 0.04 - edge;
  return `oklch(${lightness} ${isDark() ? 0.095 : 0.11} ${hue})`;
}

/** @param {number} byte */
export function swatch(byte) {
  const element = make("span", { className: "swatch" });
  element.style.background = colourOf(byte);
  return element;
}

function apply() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  const probe = document.body.appendChild(make("span"));
  for (const name of /** @type {(keyof typeof colours)[]} */ (Object.keys(colours))) {
    probe.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  const canvas = new OffscreenCanvas(palette.length, 1);
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (
    canvas.getContext("2d", { willReadFrequently: true })
  );
  for (let byte = 1; byte < palette.length; byte++) {
    context.fillStyle = byte < PLOT_BODY ? colourOf(byte) : colours.accent;
    context.globalAlpha = byte === PLOT_BODY ? 0.25 : 1;
    context.fillRect(byte, 0, 1, 1);
  }
  palette.set(new Uint32Array(context.getImageData(0, 0, palette.length, 1).data.buffer));
}

apply();
on(["theme"], apply);
prefersDark.onchange = () =>
  update({ theme: state.theme || (prefersDark.matches ? "dark" : "light") });
byId("theme").onclick = () => update({ theme: isDark() ? "light" : "dark" });
