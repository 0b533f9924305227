// Going from step to step.

import { ask } from "./api.js";
import { byId } from "./dom.js";
import { counted } from "./format.js";
import { on, state, update } from "./state.js";
import { isSame, setView, timeAt, wholeView, widened } from "./view.js";

/** @param {Step} step @returns {[bigint, bigint]} */
export function stepTimes({ start, duration }) {
  return [
    BigInt(start),
    duration === null ? BigInt(state.outline.end) : BigInt(start) + BigInt(duration),
  ];
}

/** The number of the last step that has begun by `time`, or -1. @param {bigint} time */
function stepAt(time) {
  let [low, high] = [0, state.steps.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (BigInt(state.steps[middle].start) <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** Numbered steps; of very many, an even sample. @param {bigint} start @param {bigint} end @returns {[number, Step][]} */
export function stepsWithin(start, end) {
  const [first, last] = [Math.max(stepAt(start), 0), stepAt(end)];
  const stride = 2 * Math.floor(Math.max(last - first, 0) / 2000) + 1;
  return Array.from({ length: Math.floor((last - first) / stride) + 1 }, (_, at) => [
    first + at * stride,
    state.steps[first + at * stride],
  ]);
}

/** @param {Step} step */
function viewOf(step) {
  const [start, end] = stepTimes(step);
  return widened(start, end, (end - start) / 50n);
}

/** The step that fills the view, or that the view is within. */
function current() {
  const number = stepAt(timeAt(0.5));
  return number >= 0 && state.view.duration <= 2n * viewOf(state.steps[number]).duration
    ? number
    : null;
}

/** @param {1 | -1} direction */
export function goToStep(direction) {
  const here = current();
  const fromAfar = direction > 0 ? stepAt(state.view.start) + 1 : stepAt(timeAt(1));
  const step = state.steps[here === null ? fromAfar : here + direction];
  if (step) {
    update({ page: "timeline" });
    setView(viewOf(step), true);
  }
}

let isLoading = false;

export async function loadSteps() {
  if (isLoading) return;
  isLoading = true;
  try {
    for (let loaded = 0; loaded !== state.outline.generation; ) {
      loaded = state.outline.generation;
      update({ steps: await ask("steps") });
    }
  } finally {
    isLoading = false;
  }
}

on(["steps", "view"], () => {
  const [here, total] = [current(), state.steps.length];
  byId("steps").hidden = !total;
  const isWhole = here === null || (total > 1 && isSame(state.view, wholeView()));
  // From 0, as `--steps` and the analyses number them.
  byId("step").textContent = isWhole ? counted(total, "step") : `step ${here} (0 to ${total - 1})`;
});
byId("step-previous").onclick = () => goToStep(-1);
byId("step-next").onclick = () => goToStep(1);
