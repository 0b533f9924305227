// Frames from the server: one for exactly what is on screen, and a coarser one around it, which
// stands in while the view moves. Each is an image with a strip of pixels for every lane.

import { send } from "./api.js";
import { pixelSize } from "./canvas.js";
import { byId } from "./dom.js";
import { PLOT_HEIGHT, visibleLanes } from "./layout.js";
import { state } from "./state.js";
import { isDark, PLOT_BODY, PLOT_LINE, palette } from "./theme.js";
import { endOf, isSame, widened } from "./view.js";

const LABEL_WIDTH = 26;
const MOST_PIXELS = 16_384;
const REST_MS = 150;

function stamp() {
  return [state.outline.generation, isDark(), state.filter, dimmingText()].join("\n");
}

function dimmingText() {
  return state.isFindEverywhere ? "" : state.find;
}

/** @param {Lane} lane */
export function rowRequest({ placed: { item }, depth }) {
  return item.counter
    ? { series: item.counter.series }
    : { tracks: item.tracks.map((track) => track.id), depth };
}

export function frameWidth() {
  return Math.min(pixelSize(byId("tracks"))[0], MOST_PIXELS);
}

class Slot {
  /** @type {Frame | null} */
  frame = null;
  isBusy = false;
  #image = new OffscreenCanvas(1, 1);
  #pixels = new Uint32Array(0);

  /** @param {View} view @param {number} width @param {Lane[]} lanes */
  holds(view, width, lanes) {
    const { frame } = this;
    return Boolean(
      frame &&
        isSame(frame.view, view) &&
        frame.width === width &&
        frame.stamp === stamp() &&
        lanes.every((lane) => frame.strips.has(lane.key)),
    );
  }

  /** @param {View} view @param {number} width @param {Lane[]} lanes @param {number} sharpness pixels to one of CSS */
  async fetch(view, width, lanes, sharpness) {
    const asked = stamp();
    const fields = { find: dimmingText(), label_pixels: Math.ceil(LABEL_WIDTH * sharpness) };
    this.isBusy = true;
    try {
      const response = await send("frame", {
        ...view,
        ...fields,
        width,
        rows: lanes.map(rowRequest),
      });
      this.frame = {
        view,
        width,
        stamp: asked,
        ...this.#decode(await response.arrayBuffer(), width, lanes),
      };
    } finally {
      this.isBusy = false;
    }
  }

  /** @param {ArrayBuffer} content @param {number} width @param {Lane[]} lanes */
  #decode(content, width, lanes) {
    let offset = 4 + new DataView(content).getUint32(0, true);
    /** @type {{labels: Label[][], names: Record<number, string>}} */
    const head = JSON.parse(new TextDecoder().decode(new Uint8Array(content, 4, offset - 4)));
    const plots = lanes.filter((lane) => lane.placed.item.counter).length;
    const height = Math.max(lanes.length + plots * (PLOT_HEIGHT - 1), 1);
    if (this.#pixels.length < width * height) this.#pixels = new Uint32Array(width * height);
    /** @type {Map<string, Strip>} */
    const strips = new Map();
    let y = 0;
    for (const [row, lane] of lanes.entries()) {
      const { counter } = lane.placed.item;
      const bytes = new Uint8Array(content, offset, counter ? 2 * width : width);
      const strip = { y, height: counter ? PLOT_HEIGHT : 1, bytes, labels: head.labels[row] ?? [] };
      const pixels = this.#pixels.subarray(y * width, (y + strip.height) * width);
      if (counter) plot(bytes, pixels, counter);
      else for (let x = 0; x < width; x++) pixels[x] = palette[bytes[x]];
      strips.set(lane.key, strip);
      offset += bytes.length;
      y += strip.height;
    }
    const image = this.#image;
    if (image.width !== width || image.height < height) Object.assign(image, { width, height });
    const colours = new Uint8ClampedArray(this.#pixels.buffer, 0, 4 * width * height);
    image.getContext("2d")?.putImageData(new ImageData(colours, width), 0, 0);
    return { image, strips, names: head.names };
  }
}

/**
 * A line through each pixel's range of values, filled down to zero.
 * @param {Uint8Array} levels @param {Uint32Array} pixels @param {Counter} counter
 */
function plot(levels, pixels, { low, high }) {
  const width = levels.length / 2;
  const rowOf = (/** @type {number} */ level) =>
    Math.round(((255 - level) / 254) * (PLOT_HEIGHT - 1));
  const zero = rowOf(1 + 254 * (-low / 2 / (high / 2 - low / 2 || 1)));
  pixels.fill(0);
  for (let x = 0; x < width; x++) {
    if (!levels[2 * x]) continue;
    const [top, bottom] = [rowOf(levels[2 * x + 1]), rowOf(levels[2 * x])];
    for (let y = Math.min(top, zero); y <= Math.max(bottom, zero); y++) {
      pixels[y * width + x] = palette[y >= top && y <= bottom ? PLOT_LINE : PLOT_BODY];
    }
  }
}

export const [exact, surrounding] = [new Slot(), new Slot()];
let resting = 0;

/** Asks for what the screen lacks, and calls `arrived` with each frame. True if it lacks nothing. */
export function refresh(/** @type {() => void} */ arrived) {
  const [view, width, lanes] = [state.view, frameWidth(), visibleLanes()];
  clearTimeout(resting);
  if (!width) return false;
  if (!exact.holds(view, width, lanes)) {
    if (!exact.isBusy) exact.fetch(view, width, lanes, devicePixelRatio).then(arrived);
    return false;
  }
  resting = setTimeout(() => {
    const around = widened(view.start, endOf(view), view.duration);
    const near = visibleLanes(byId("tracks").clientHeight);
    if (!surrounding.isBusy && !surrounding.holds(around, width, near)) {
      surrounding.fetch(around, width, near, devicePixelRatio / 3);
    }
  }, REST_MS);
  return true;
}
