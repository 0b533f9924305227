// The summary page, kept up to date while it is shown.

import { follow } from "./address.js";
import { ask } from "./api.js";
import { drawSummary } from "./charts.js";
import { byId, faint, fill } from "./dom.js";
import { on, state } from "./state.js";

const page = byId("summary");
/** @type {Answers["summary"] | null} */
let summary = null;
let generation = 0;
let isLoading = false;

function draw() {
  // A row must outlast a click on it, however fast the trace grows.
  if (summary && !page.matches(":active")) drawSummary(summary, follow);
}

async function load() {
  if (state.page !== "summary" || isLoading || generation === state.outline.generation) return;
  if (!summary) fill(page, faint("Adding up…"));
  const asked = state.outline.generation;
  isLoading = true;
  summary = await ask("summary").finally(() => {
    isLoading = false;
  });
  generation = asked;
  draw();
  load();
}

on(["page", "outline"], load);
on(["theme"], draw);
page.onpointerup = () => state.outline.is_live && setTimeout(draw);
