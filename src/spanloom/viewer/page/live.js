// Following a recording as it grows.

import { ask } from "./api.js";
import { byId } from "./dom.js";
import { state, update } from "./state.js";
import { loadSteps } from "./steps.js";
import { endOf, isSame, setView, wholeView } from "./view.js";

const RETRY_MS = 1000;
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
  const { selected } = state;
  if (selected?.event.unfinished) {
    const renewed = await ask("details", { id: selected.event.id });
    if (state.selected === selected) update({ selected: renewed });
  }
}

export async function followRecording() {
  drawButton();
  while (state.outline.is_live) {
    await new Promise(requestAnimationFrame); // which waits while the page is hidden
    if (!isPaused || state.outline.notices.some(({ kind }) => kind === "left_out")) {
      await advance(isPaused).catch((error) => {
        Object.assign(button, { textContent: "Reconnecting", title: error.message });
        return new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      });
    } else {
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
