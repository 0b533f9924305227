// Following a recording as it grows.

import { ask } from "./api.js";
import { byId } from "./dom.js";
import { state, update } from "./state.js";
import { loadSteps } from "./steps.js";
import { endOf, isSame, setView, wholeView } from "./view.js";

const button = byId("live");
let isPaused = false;
let resume = () => {};

function drawButton() {
  const title = isPaused ? "Follow the recording" : "Stop following, and show all of it so far";
  Object.assign(button, {
    hidden: !state.outline.is_live,
    textContent: isPaused ? "Paused" : "Live",
    title,
  });
}

/** A view of the whole stays whole, one at the end stays there, and any other stays put. */
async function advance(whole = false) {
  const outline = await ask("outline", { known: state.outline.generation, whole });
  const [before, view] = [wholeView(), state.view];
  const wasAtEnd = endOf(view) >= BigInt(state.outline.end);
  update({ outline });
  if (isSame(view, before)) setView(wholeView(), true);
  else
    setView(
      wasAtEnd ? { ...view, start: BigInt(outline.end) - (view.duration * 49n) / 50n } : view,
    );
  drawButton();
  loadSteps();
}

export async function followRecording() {
  drawButton();
  while (state.outline.is_live) {
    await new Promise(requestAnimationFrame); // which waits while the page is hidden
    if (!isPaused) await advance();
    else if (state.outline.notices.some(({ kind }) => kind === "left_out")) await advance(true);
    else {
      await new Promise((resolve) => {
        resume = () => resolve(null);
      });
    }
  }
}

button.onclick = () => {
  isPaused = !isPaused;
  drawButton();
  resume();
};
