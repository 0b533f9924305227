// Draw a lane from the frames at hand, stretched if the view has moved on since they were made.

import { hatch, textWidth, write } from "./canvas.js";
import { brief } from "./format.js";
import { exact, surrounding } from "./frames.js";
import { MARKS } from "./layout.js";
import { COLOUR_MASK, colourOf, colours, DIMMED } from "./theme.js";
import { endOf, shareOf } from "./view.js";

const MARK_RADIUS = 5;

/** @param {CanvasRenderingContext2D} context @param {Lane} lane @param {number} width */
export function drawLane(context, lane, width) {
  const { frame } = exact;
  /** @type {[number, number][]} */
  let uncovered = [[0, width]];
  if (frame?.strips.has(lane.key)) {
    drawStrip(context, lane, frame, width, 0, width);
    uncovered = [
      [0, Math.min(shareOf(frame.view.start), 1) * width],
      [Math.max(shareOf(endOf(frame.view)), 0) * width, width],
    ];
  }
  for (const [from, to] of uncovered) {
    if (surrounding.frame && to > from)
      drawStrip(context, lane, surrounding.frame, width, from, to);
  }
  const { counter } = lane.placed.item;
  if (counter) {
    const { low, high, unit } = counter;
    const scale = `${low ? `${brief(low, unit)} to` : "up to"} ${brief(high, unit)}`;
    Object.assign(context, { fillStyle: colours.paper, globalAlpha: 0.8 });
    context.fillRect(0, lane.top, textWidth(context, scale) + 8, 13);
    Object.assign(context, { fillStyle: colours.faint, globalAlpha: 1 });
    context.fillText(scale, 4, lane.top + 7);
  }
}

/**
 * @param {CanvasRenderingContext2D} context @param {Lane} lane @param {Frame} frame
 * @param {number} width @param {number} from @param {number} to
 */
function drawStrip(context, lane, frame, width, from, to) {
  const strip = frame.strips.get(lane.key);
  const left = shareOf(frame.view.start) * width;
  const scale = (shareOf(endOf(frame.view)) * width - left) / frame.width;
  const xOf = (/** @type {number} */ pixel) => Math.min(Math.max(left + pixel * scale, from), to);
  const [first, end] = [xOf(0), xOf(frame.width)];
  if (!strip || end <= first) return;
  if (lane.depth === MARKS) {
    drawMarks(context, lane, strip, (pixel) => left + (pixel + 0.5) * scale, from, to);
    return;
  }
  context.drawImage(
    frame.image,
    (first - left) / scale,
    strip.y,
    (end - first) / scale,
    strip.height,
    first,
    lane.top,
    end - first,
    lane.height,
  );
  for (const [start, stop, name, isUnfinished] of strip.labels) {
    const [x, right] = [xOf(start), xOf(stop)];
    if (right <= x) continue;
    if (isUnfinished) {
      context.fillStyle = hatch(context, colours.paper);
      context.globalAlpha = 0.45;
      context.fillRect(x + 1, lane.top, right - x - 1, lane.height);
      context.globalAlpha = 1;
      context.fillStyle = colours.warning;
      context.fillRect(x, lane.top + lane.height - 2, Math.max(right - x, 4), 2);
    }
    context.fillStyle = strip.bytes[start] & DIMMED ? colours.faint : colours.ink;
    const text = frame.names[name] + (isUnfinished ? " (unfinished)" : "");
    write(context, text, x, right, lane.top + lane.height / 2 + 0.5);
  }
}

/**
 * Diamonds, as close together as can still be told apart.
 * @param {CanvasRenderingContext2D} context @param {Lane} lane @param {Strip} strip
 * @param {(pixel: number) => number} xOf @param {number} from @param {number} to
 */
function drawMarks(context, lane, { bytes }, xOf, from, to) {
  const y = lane.top + lane.height / 2;
  let last = -Infinity;
  for (let pixel = 0; pixel < bytes.length; pixel++) {
    const x = xOf(pixel);
    if (!bytes[pixel] || x < from || x > to || x - last < MARK_RADIUS - 2) continue;
    last = x;
    context.fillStyle = colourOf(bytes[pixel] & (COLOUR_MASK | DIMMED));
    context.beginPath();
    context.moveTo(x - MARK_RADIUS, y);
    context.lineTo(x, y - MARK_RADIUS - 1);
    context.lineTo(x + MARK_RADIUS, y);
    context.lineTo(x, y + MARK_RADIUS + 1);
    context.fill();
  }
}
