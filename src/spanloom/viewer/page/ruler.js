// The ruler: times since the trace's start, steps, and the length of what is selected.

import { prepare, textWidth, write } from "./canvas.js";
import { byId } from "./dom.js";
import { exact } from "./format.js";
import { xOf } from "./overlays.js";
import { state } from "./state.js";
import { stepsWithin, stepTimes } from "./steps.js";
import { colours } from "./theme.js";
import { endOf, timesOf } from "./view.js";

const TICK_WIDTH = 110;
const ROW = 19;

/** Round times after the trace's start. @param {number} width */
export function ticks(width, view = state.view) {
  const origin = BigInt(state.outline.origin);
  const least = Math.max((Number(view.duration) * TICK_WIDTH) / Math.max(width, 1), 1);
  const power = Math.floor(Math.log10(least));
  const step =
    10n ** BigInt(power) * BigInt([1, 2, 5].find((each) => each * 10 ** power >= least) ?? 10);
  const times = [];
  for (
    let time = origin + ((view.start - origin) / step) * step;
    time < endOf(view);
    time += step
  ) {
    if (time >= view.start) times.push(time);
  }
  return { origin, step, times };
}

export function drawRuler() {
  const { context, width } = prepare(byId("ruler"));
  const { origin, step, times } = ticks(width);
  // Far in, ticks count from a round time that is written once.
  const unit = 1000n ** BigInt(Math.ceil(String(step * 30n).length / 3));
  const base = state.view.start > origin ? ((state.view.start - origin) / unit) * unit : 0n;
  byId("origin").textContent = base ? `${exact(base)} +` : "";
  context.fillStyle = colours.faint;
  for (const time of times) {
    const x = Math.round(xOf(time, width));
    context.fillRect(x, 4, 1, ROW - 6);
    context.fillText(exact(time - origin - base), x + 5, ROW / 2 + 1);
  }
  let drawnTo = -Infinity;
  for (const [number, each] of stepsWithin(state.view.start, endOf(state.view))) {
    const [left, right] = stepTimes(each).map((time) =>
      Math.min(Math.max(xOf(time, width), 0), width),
    );
    if (right < drawnTo + 2) continue;
    drawnTo = right;
    context.fillStyle = number % 2 ? colours.line : colours.grid;
    context.fillRect(left, ROW + 1, Math.max(right - left - 1, 2), ROW - 3);
    context.fillStyle = colours.faint;
    // Never the number in its name alone, which need not be the one that `--steps` takes.
    const label = [`step ${number} · ${each.name}`, `step ${number}`, String(number)].find(
      (text) => textWidth(context, text) + 8 < right - left,
    );
    if (label) write(context, label, left, right, 1.5 * ROW);
  }
  const area = state.draft ?? state.area;
  if (area) drawLength(context, width, area.start, area.end);
  else if (state.selected?.event.self) drawLength(context, width, ...timesOf(state.selected.event));
}

/** @param {CanvasRenderingContext2D} context @param {number} width @param {bigint} start @param {bigint} end */
function drawLength(context, width, start, end) {
  const [left, right] = [Math.max(xOf(start, width), 0), Math.min(xOf(end, width), width)];
  if (right < left) return;
  const text = exact(end - start);
  const size = textWidth(context, text) + 12;
  const x = Math.min(Math.max((left + right - size) / 2, 0), width - size);
  context.fillStyle = colours.accent;
  context.fillRect(left, 2 * ROW - 3, Math.max(right - left, 2), 3);
  context.beginPath();
  context.roundRect(x, ROW, size, ROW - 3, 4);
  context.fill();
  context.fillStyle = colours.paper;
  context.fillText(text, x + 6, 1.5 * ROW - 1);
}
