// The summary page, kept up to date while it is shown.

import { follow } from "./address.js";
import { ask, SILENCE, sleep } from "./api.js";
import { drawSummary } from "./charts.js";
import { byId, faint, fill } from "./dom.js";
import { on, state } from "./state.js";

const PROGRESS_MS = 300;
const page = byId("summary");
/** @type {Answers["summary"] | null} */
let summary = null;
let generation = 0;
let isLoading = false;
let isStale = false;

function draw() {
  // A row must outlast a click on it, however fast the trace grows.
  isStale = page.matches(":active");
  if (summary && !isStale) drawSummary(summary, follow);
}

/** Until the first whole answer comes, shows the sections that are ready. */
async function showSoFar() {
  for (await sleep(PROGRESS_MS); isLoading && !generation; await sleep(PROGRESS_MS)) {
    if (state.page !== "summary") continue;
    const soFar = await ask("summary_so_far", { left: summary?.coming.length ?? -1 });
    if (soFar && isLoading && !generation) {
      summary = soFar;
      draw();
    }
  }
}

async function load() {
  if (state.page !== "summary" || isLoading || generation === state.outline.generation) return;
  if (!summary) fill(page, faint("Adding up…"));
  const asked = state.outline.generation;
  isLoading = true;
  showSoFar();
  try {
    summary = await ask("summary");
    generation = asked;
  } catch (error) {
    const failure = /** @type {Error} */ (error).message || SILENCE;
    summary = { figures: [], sections: [], ...summary, coming: [], failure };
  }
  isLoading = false;
  draw();
  if (generation === asked) load();
}

on(["page", "outline"], load);
on(["theme"], draw);
addEventListener("pointerup", () => isStale && setTimeout(draw));
