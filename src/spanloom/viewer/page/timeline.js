// Draws the timeline, at most once for each frame of the screen.

import { prepare } from "./canvas.js";
import { byId } from "./dom.js";
import { refresh } from "./frames.js";
import { drawHeadings } from "./headings.js";
import { drawLane } from "./lanes.js";
import { fixedHeight, lanesOf, resize, topOf, visibleItems } from "./layout.js";
import { drawArea, drawGaps, drawSelection, drawSightings, xOf } from "./overlays.js";
import { drawOverview } from "./overview.js";
import { drawRuler, ticks } from "./ruler.js";
import { on, state } from "./state.js";
import { colours } from "./theme.js";

const canvas = byId("tracks");
let isDue = false;

/** @param {import("./overlays.js").Surface} surface @param {Placed[]} items @param {number} bottom */
function drawItems({ context, width }, items, bottom) {
  context.save();
  context.clip(new Path2D(`M0 0H${width}V${bottom}H0z`));
  context.fillStyle = colours.paper;
  context.fillRect(0, 0, width, bottom);
  context.fillStyle = colours.grid;
  for (const time of ticks(width).times)
    context.fillRect(Math.round(xOf(time, width)), 0, 1, bottom);
  for (const placed of items) {
    context.fillStyle = colours.shade;
    if (placed.item.kind === "group") context.fillRect(0, topOf(placed), width, placed.height);
    context.fillStyle = colours.line;
    context.fillRect(0, topOf(placed) + placed.height - 1, width, 1);
    for (const lane of lanesOf(placed)) drawLane(context, lane, width);
  }
  context.restore();
}

function draw() {
  isDue = false;
  if (!state.outline || state.page !== "timeline") return;
  const isExact = refresh(redraw);
  const [surface, items] = [prepare(canvas), visibleItems()];
  drawItems(
    surface,
    items.filter((placed) => !placed.isPinned),
    surface.height,
  );
  if (fixedHeight()) {
    drawItems(
      surface,
      items.filter((placed) => placed.isPinned),
      fixedHeight(),
    );
    surface.context.fillStyle = colours.faint;
    surface.context.fillRect(0, fixedHeight() - 1, surface.width, 1);
  }
  drawGaps(surface);
  drawSightings(surface);
  drawArea(surface);
  drawSelection(surface);
  drawRuler();
  drawOverview();
  drawHeadings();
  canvas.ariaBusy = String(!isExact);
  if (isExact) dispatchEvent(new Event("painted"));
}

function redraw() {
  if (!isDue) requestAnimationFrame(draw);
  isDue = true;
}

/** The request leaves now, not with the next drawing. */
function renew() {
  canvas.ariaBusy = "true";
  queueMicrotask(() => state.outline && refresh(redraw));
  redraw();
}

on(
  ["outline", "view", "toggled", "pinned", "filter", "find", "isFindEverywhere", "theme", "page"],
  renew,
);
on(["steps", "sightings", "matchesAt", "hovered", "selected", "flows", "area", "draft"], redraw);
byId("scroller").addEventListener("scroll", renew);
new ResizeObserver(() => {
  resize();
  renew();
}).observe(byId("scroller"));
addEventListener("resize", renew);
