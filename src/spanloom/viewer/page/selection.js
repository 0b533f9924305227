// Selecting an event, and going to it.

import { ask, latest } from "./api.js";
import { reveal } from "./layout.js";
import { state, update } from "./state.js";
import { bringIntoView, focus, timesOf } from "./view.js";

const newest = latest();

/**
 * @param {string} id
 * @param {"stay" | "pan" | "zoom"} move what the view does
 */
export async function select(id, move, panel = "details") {
  const selected = await newest(ask("details", { id }));
  update({ selected, flows: null, area: null, ...(selected && { page: "timeline", panel }) });
  if (!selected) return;
  const { event } = selected;
  const [start, end] = timesOf(event);
  if (move !== "stay") {
    (move === "zoom" ? focus : bringIntoView)(start, end);
    reveal(event.track, event.depth);
  }
  loadFlows(event.track, start, end);
}

/** @param {number} track @param {bigint} start @param {bigint} end */
async function loadFlows(track, start, end) {
  const { selected } = state;
  const flows = await ask("flows", { track, start, end });
  if (state.selected === selected) update({ flows });
}

/** @param {Area | null} area */
export function selectArea(area) {
  newest(null).catch(() => {});
  update({ selected: null, flows: null, draft: null, area, ...(area && { panel: "area" }) });
}

export function focusOnSelection() {
  const { area, selected } = state;
  if (area) focus(area.start, area.end);
  else if (selected) {
    focus(...timesOf(selected.event));
    reveal(selected.event.track, selected.event.depth);
  }
}

/** Whether a flow's end is in the selection. @param {FlowEnd} end */
export function isSelected({ track, time }) {
  if (track !== state.selected?.event.track) return false;
  const [start, end] = timesOf(state.selected.event);
  return start <= BigInt(time) && BigInt(time) <= end;
}
