// What every canvas needs. Drawing is in CSS pixels, on a store of the screen's own.

const FONT = "11px system-ui, sans-serif";
const NAMESPACE = /^(\w+(::|@))+(\w+: )?(?=.)/;

/** @type {Map<string, number>} */
const widths = new Map();

/** @param {HTMLElement} element */
export function prepare(element) {
  const canvas = /** @type {HTMLCanvasElement} */ (element);
  const [across, down] = pixelSize(canvas);
  if (canvas.width !== across || canvas.height !== down)
    Object.assign(canvas, { width: across, height: down });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: FONT, textBaseline: "middle", imageSmoothingEnabled: false });
  return { context, width: across / devicePixelRatio, height: down / devicePixelRatio };
}

/** @param {HTMLElement} canvas @returns {[number, number]} */
export function pixelSize(canvas) {
  const { width, height } = canvas.getBoundingClientRect();
  return [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
}

/** From 0 at the left edge to 1 at the right. @param {HTMLElement} canvas @param {{clientX: number}} pointer */
export function shareAcross(canvas, pointer) {
  const box = canvas.getBoundingClientRect();
  return (pointer.clientX - box.left) / box.width;
}

/** @param {CanvasRenderingContext2D} context @param {string} text */
export function textWidth(context, text) {
  let width = widths.get(text);
  if (width === undefined) {
    if (widths.size > 20_000) widths.clear();
    width = context.measureText(text).width;
    widths.set(text, width);
  }
  return width;
}

/**
 * Writes as much as fits between `left` and `right`. A namespace is the first to go.
 * @param {CanvasRenderingContext2D} context
 * @param {string} whole @param {number} left @param {number} right @param {number} y
 */
export function write(context, whole, left, right, y) {
  const room = right - left - 6;
  const text = textWidth(context, whole) > room ? whole.replace(NAMESPACE, "") : whole;
  let shown = text;
  for (let length = text.length; length > 0 && textWidth(context, shown) > room; ) {
    length = Math.min(length - 1, Math.floor((length * room) / textWidth(context, shown)));
    shown = length > 1 ? `${text.slice(0, length).replace(/[\ud800-\udbff]$/, "")}…` : "";
  }
  if (shown) context.fillText(shown, Math.round(left) + 4, y);
}

/** @type {Map<string, CanvasPattern>} */
const hatches = new Map();

/** @param {CanvasRenderingContext2D} context @param {string} colour */
export function hatch(context, colour) {
  let pattern = hatches.get(colour);
  if (!pattern) {
    const tile = new OffscreenCanvas(8, 8);
    const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
    Object.assign(pen, { strokeStyle: colour, lineWidth: 2 });
    pen.stroke(new Path2D("M-2 2L2-2M-2 10L10-2M6 10L10 6"));
    pattern = /** @type {CanvasPattern} */ (context.createPattern(tile, "repeat"));
    hatches.set(colour, pattern);
  }
  return pattern;
}
