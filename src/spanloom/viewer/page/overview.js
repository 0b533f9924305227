// The whole trace in a strip: how many spans start where, and the part that is on screen.

import { prepare, shareAcross } from "./canvas.js";
import { byId, drag } from "./dom.js";
import { isLoss } from "./overlays.js";
import { state } from "./state.js";
import { colours } from "./theme.js";
import { endOf, setView, shareOf, timeAt, wholeView } from "./view.js";

const canvas = byId("overview");
const GRIP = 5;

/** @param {number} width @returns {[number, number]} */
function windowEdges(width) {
  const whole = wholeView();
  return [shareOf(state.view.start, whole) * width, shareOf(endOf(state.view), whole) * width];
}

export function drawOverview() {
  const { context, width, height } = prepare(canvas);
  const { outline } = state;
  const xOf = (/** @type {string} */ time) => shareOf(BigInt(time), wholeView()) * width;
  const [first, last] = [xOf(outline.start), xOf(outline.end)];
  const sides = outline.activity
    .map((counts, side) => ({ counts, side, most: Math.max(...counts) }))
    .filter(({ most }) => most);
  const room = (height - 4) / sides.length;
  for (const [place, { counts, side, most }] of sides.entries()) {
    const size = (last - first) / counts.length;
    context.fillStyle = side ? colours.device : colours.accent;
    context.globalAlpha = 0.6;
    for (const [at, amount] of counts.entries()) {
      const tall = Math.ceil(Math.sqrt(amount / most) * (room - 1));
      const x = Math.round(first + at * size);
      if (tall)
        context.fillRect(
          x,
          3 + (place + 1) * room - tall,
          Math.max(Math.round(first + (at + 1) * size) - x, 1),
          tall,
        );
    }
  }
  const [left, right] = windowEdges(width);
  Object.assign(context, { globalAlpha: 0.7, fillStyle: colours.shade });
  context.fillRect(0, 0, Math.max(left, 0), height);
  context.fillRect(right, 0, width - right, height);
  Object.assign(context, { globalAlpha: 1, fillStyle: colours.warning });
  for (const gap of outline.gaps) {
    if (isLoss(gap))
      context.fillRect(xOf(gap.start), 0, Math.max(xOf(gap.end) - xOf(gap.start), 2), 3);
  }
  context.fillStyle = colours.ink;
  for (const share of state.matchesAt)
    context.fillRect(first + share * (last - first), height - 4, 3, 4);
  if (left > 0 || right < width) {
    Object.assign(context, { strokeStyle: colours.ink, lineWidth: 1.5 });
    context.strokeRect(left, 1, Math.max(right - left, 1), height - 2);
  }
}

/** What a drag from here does. @param {PointerEvent} pointer */
function partAt(pointer) {
  const x = shareAcross(canvas, pointer) * canvas.clientWidth;
  const [left, right] = windowEdges(canvas.clientWidth);
  if (x < left - GRIP || x > right + GRIP || right - left >= canvas.clientWidth) return "new";
  if (right - left < 4 * GRIP) return "whole";
  return x < left + GRIP ? "start" : x > right - GRIP ? "end" : "whole";
}

canvas.onpointermove = (pointer) => {
  const cursors = { new: "crosshair", whole: "grab", start: "ew-resize", end: "ew-resize" };
  if (!pointer.buttons) canvas.style.cursor = cursors[partAt(pointer)];
};

canvas.onpointerdown = (down) => {
  const timeOf = (/** @type {PointerEvent} */ pointer) =>
    timeAt(shareAcross(canvas, pointer), wholeView());
  const [part, from, began] = [partAt(down), state.view, timeOf(down)];
  const anchor = part === "start" ? endOf(from) : part === "end" ? from.start : began;
  let hasMoved = false;
  drag(
    down,
    (pointer) => {
      hasMoved ||= Math.abs(pointer.clientX - down.clientX) > 2;
      const time = timeOf(pointer);
      if (!hasMoved) return;
      if (part === "whole") setView({ ...from, start: from.start + time - began });
      else
        setView(
          time < anchor
            ? { start: time, duration: anchor - time }
            : { start: anchor, duration: time - anchor },
          true,
        );
    },
    () => hasMoved || setView({ ...from, start: began - from.duration / 2n }, true),
  );
};
canvas.ondblclick = () => setView(wholeView(), true);
