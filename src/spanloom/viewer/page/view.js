// The stretch of time on screen. Times are big integers; only differences become floats.

import { state, update } from "./state.js";

const SHORTEST = 20n;
const [EARLIEST, LATEST] = [-(2n ** 63n), 2n ** 63n - 1n];

/** @param {bigint} value @param {bigint} low @param {bigint} high */
export function clamp(value, low, high) {
  if (value < low) return low;
  if (value > high) return high;
  return value;
}

/** @param {bigint} start @param {bigint} end @param {bigint} margin @returns {View} */
export function widened(start, end, margin) {
  const first = clamp(start - margin, EARLIEST, LATEST - SHORTEST);
  return { start: first, duration: clamp(end + margin - first, SHORTEST, LATEST - first) };
}

export function wholeView(start = BigInt(state.outline.start)) {
  const end = BigInt(state.outline.end);
  return widened(start, end, (end - start) / 200n + SHORTEST / 2n);
}

/** @param {View} first @param {View} second */
export function isSame(first, second) {
  return first.start === second.start && first.duration === second.duration;
}

/** @param {View} view */
export function endOf(view) {
  return view.start + view.duration;
}

/** Where a time lies: 0 at the left edge, and 1 at the right. @param {bigint} time */
export function shareOf(time, view = state.view) {
  return Number(time - view.start) / Number(view.duration);
}

/** @param {number} share */
export function timeAt(share, view = state.view) {
  return view.start + BigInt(Math.round(share * Number(view.duration)));
}

/** Keeps the view on the trace. Only a jump can reach stray events before its start. */
export function setView(/** @type {View} */ view, isJump = false) {
  const whole = wholeView();
  const isAstray = endOf(isJump ? view : state.view) < whole.start;
  const bounds = isAstray ? wholeView(BigInt(state.outline.first)) : whole;
  const duration = clamp(view.duration, SHORTEST, bounds.duration);
  const kept = { start: clamp(view.start, bounds.start, endOf(bounds) - duration), duration };
  if (!isSame(kept, state.view)) update({ view: kept });
}

/** @param {number} factor above 1 zooms out @param {number} share the place that stays still */
export function zoom(factor, share, from = state.view) {
  const wanted = (factor > 1 ? Math.ceil : Math.floor)(Number(from.duration) * factor);
  const duration = clamp(BigInt(wanted), SHORTEST, 2n * LATEST);
  setView({
    start: from.start + BigInt(Math.round(share * Number(from.duration - duration))),
    duration,
  });
}

/** @param {number} share of the screen, to the right */
export function pan(share, from = state.view) {
  const shift = Math.sign(share) * Math.ceil(Math.abs(share) * Number(from.duration));
  setView({ start: from.start + BigInt(shift), duration: from.duration });
}

/** @param {bigint} start @param {bigint} end */
export function focus(start, end) {
  const margin = end > start ? (end - start) / 8n + SHORTEST / 2n : state.view.duration / 8n;
  setView(widened(start, end, margin), true);
}

/** Pans, if need be, without zooming. @param {bigint} start @param {bigint} end */
export function bringIntoView(start, end) {
  const { duration } = state.view;
  if (start < endOf(state.view) && (end > state.view.start || start >= state.view.start)) return;
  const before = end - start < duration ? (duration - (end - start)) / 2n : duration / 10n;
  setView({ start: start - before, duration }, true);
}

/** @param {TraceEvent} event @returns {[bigint, bigint]} */
export function timesOf(event) {
  return [BigInt(event.start), BigInt(event.start) + BigInt(event.duration)];
}
