// What lies over the lanes: lost stretches, the area, the selection and its flows.

import { hatch, write } from "./canvas.js";
import { counted } from "./format.js";
import { layout, MARKS, roomOf, rowOf, topOf, visibleItems } from "./layout.js";
import { state } from "./state.js";
import { colours } from "./theme.js";
import { shareOf, timeAt, timesOf } from "./view.js";

/** @typedef {{context: CanvasRenderingContext2D, width: number, height: number}} Surface */

/** Kept near the canvas, where it draws precisely. @param {bigint | string} time @param {number} width */
export function xOf(time, width) {
  return Math.min(Math.max(shareOf(BigInt(time)), -4), 5) * width;
}

/** @param {Placed} placed @returns {[number, number]} its top and height, as far as it is seen */
function seenPart(placed) {
  const [ceiling, floor] = roomOf(placed);
  const top = Math.max(topOf(placed), ceiling);
  return [top, Math.max(Math.min(topOf(placed) + placed.height, floor) - top, 0)];
}

/** A gap on no track that can be seen lies across them all. @param {Gap} gap */
export function placeOfGap(gap) {
  return gap.track === null ? undefined : layout.places.get(gap.track);
}

/** @param {Gap} gap */
export function gapText(gap) {
  if (gap.kind === "paused") return "Paused: nothing was recorded";
  const events = counted(gap.count, "event");
  return gap.kind === "left_out" ? `Pause to see the earlier ${events}` : `Lost: ${events}`;
}

/** @param {Gap} gap */
export function isLoss(gap) {
  return gap.kind !== "paused" && gap.kind !== "left_out";
}

/** @param {Surface} surface */
export function drawGaps({ context, width, height }) {
  for (const gap of state.outline.gaps) {
    const left = Math.max(xOf(gap.start, width), -2);
    const right = Math.min(Math.max(xOf(gap.end, width), xOf(gap.start, width) + 2), width);
    if (right <= Math.max(left, 0)) continue;
    const placed = placeOfGap(gap);
    const [top, size] = placed ? seenPart(placed) : [0, height];
    if (!size) continue;
    const colour = isLoss(gap) ? colours.warning : colours.faint;
    context.fillStyle = right - left < 8 ? colour : hatch(context, colour);
    context.globalAlpha = 0.3;
    context.fillRect(left, top, right - left, size);
    context.globalAlpha = 1;
    context.fillStyle = colour;
    context.fillRect(left, top, right - left, 2);
    if (right - left > 60) write(context, gapText(gap), left, right, top + 11);
  }
}

/** @param {Surface} surface */
export function drawArea({ context, width, height }) {
  const area = state.draft ?? state.area;
  if (!area) return;
  const [left, right] = [xOf(area.start, width), xOf(area.end, width)];
  const chosen = new Set(area.tracks);
  context.fillStyle = colours.accent;
  context.fillRect(Math.round(left), 0, 1, height);
  context.fillRect(Math.round(right), 0, 1, height);
  context.globalAlpha = 0.16;
  for (const placed of visibleItems()) {
    if (spanTracksOf(placed).some((track) => !area.tracks || chosen.has(track))) {
      const [top, size] = seenPart(placed);
      context.fillRect(left, top, right - left, size);
    }
  }
  context.globalAlpha = 1;
}

/** A notch above each track where a match starts. @param {Surface} surface */
export function drawSightings({ context, width }) {
  const { sightings } = state;
  if (!sightings) return;
  context.fillStyle = colours.accent;
  for (const [track, shares] of sightings.seen) {
    const placed = layout.places.get(track);
    const [top, size] = placed ? seenPart(placed) : [0, 0];
    for (const share of size ? shares : [])
      context.fillRect(xOf(timeAt(share, sightings.view), width), top, 4, 4);
  }
}

/** The tracks whose spans an item stands for. @param {Placed} placed */
export function spanTracksOf({ item, isFolded }) {
  return item.kind === "track" || isFolded
    ? item.tracks.filter((track) => track.spans).map((track) => track.id)
    : [];
}

/** @param {Surface} surface @param {TraceEvent} event @param {string} colour @param {number} thickness */
function outline({ context, width }, event, colour, thickness) {
  const row = rowOf(event.track, event.depth);
  if (!row) return;
  const [ceiling, floor] = roomOf(row.placed);
  if (row.top + row.height / 2 < ceiling || row.top + row.height / 2 > floor) return;
  const [left, right] = timesOf(event).map((time) => xOf(time, width));
  const spare = event.depth === MARKS ? 7 : Math.max(4 - (right - left), 0) / 2;
  Object.assign(context, { strokeStyle: colour, lineWidth: thickness });
  context.strokeRect(left - spare, row.top, right - left + 2 * spare, row.height);
}

/** @param {Surface} surface */
export function drawSelection(surface) {
  if (state.hovered) outline(surface, state.hovered, colours.ink, 1);
  for (const flow of state.flows?.flows ?? []) {
    for (const { event } of [flow.from, flow.to])
      if (event) outline(surface, event, colours.accent, 1.5);
    drawArrow(surface, flow.from, flow.to);
  }
  if (state.selected) outline(surface, state.selected.event, colours.ink, 2);
}

/** @param {Surface} surface @param {FlowEnd} from @param {FlowEnd} to */
function drawArrow({ context, width }, from, to) {
  const [source, target] = [from, to].map((end) => rowOf(end.track, end.event?.depth ?? 0));
  if (!source || !target) return;
  const [x1, x2] = [xOf(from.time, width), xOf(to.time, width)];
  const [y1, y2] = [source, target].map(({ top, height, placed }) =>
    Math.max(top + height / 2, roomOf(placed)[0]),
  );
  const bend = Math.min(Math.max(Math.abs(x2 - x1) / 2, 24), 120);
  Object.assign(context, {
    strokeStyle: colours.accent,
    fillStyle: colours.accent,
    lineWidth: 1.5,
  });
  context.stroke(new Path2D(`M${x1} ${y1}C${x1 + bend} ${y1} ${x2 - bend} ${y2} ${x2 - 6} ${y2}`));
  context.fill(new Path2D(`M${x2} ${y2}l-8-4v8zM${x1 - 2.5} ${y1}a2.5 2.5 0 1 0 0-.1`));
}
