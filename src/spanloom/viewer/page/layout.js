// Where each item and lane lies. Only what is on screen is ever listed lane by lane.

import { byId } from "./dom.js";
import { on, state, update } from "./state.js";
import { filtered, flattened, treeOf } from "./tree.js";

export const MARKS = -1;
export const PLOT_HEIGHT = 32;
const [LANE, PADDING, GROUP] = [17, 2, 22];
const scroller = byId("scroller");

export const layout = {
  tree: /** @type {Item[]} */ ([]),
  shown: /** @type {Item[]} */ ([]),
  tracks: /** @type {Map<number, Track>} */ (new Map()),
  pinned: /** @type {Placed[]} */ ([]),
  scrolled: /** @type {Placed[]} */ ([]),
  pinnedHeight: 0,
  pinnedScroll: 0,
  height: 0,
  /** What stands for each track: itself, or the folded group that holds it. */
  places: /** @type {Map<number, Placed>} */ (new Map()),
};

/** @param {Item} item */
export function canFold(item) {
  return item.kind === "group" || (item.kind === "track" && depthsOf(item, false)[1] > 1);
}

/** The first depth shown, and the one past the last. @param {Item} item @param {boolean} isFolded @returns {[number, number]} */
function depthsOf(item, isFolded) {
  const [track] = item.tracks;
  if (item.kind === "group") return [0, isFolded ? 1 : 0];
  if (item.kind === "counter" || !track) return [0, 1];
  return [track.marks ? MARKS : 0, isFolded ? Math.min(track.depths, 1) : track.depths];
}

/** @param {Item[]} items @param {boolean} isPinned */
function place(items, isPinned) {
  /** @type {Placed[]} */
  const list = [];
  let top = 0;
  const visit = (/** @type {Item} */ item) => {
    if (!isPinned && state.pinned.includes(item.key)) return;
    const isFolded = canFold(item) && item.foldsByDefault !== state.toggled.has(item.key);
    const [first, end] = depthsOf(item, isFolded);
    const heights = {
      group: GROUP,
      counter: PLOT_HEIGHT + 2 * PADDING + 1,
      track: (end - first) * LANE + 2 * PADDING + 1,
    };
    const placed = { item, top, height: heights[item.kind], isFolded, isPinned };
    list.push(placed);
    top += placed.height;
    if (item.kind === "track" || isFolded) {
      for (const track of item.tracks)
        if (!layout.places.has(track.id)) layout.places.set(track.id, placed);
    }
    if (!isFolded) item.children.forEach(visit);
  };
  items.forEach(visit);
  return { list, height: top };
}

function arrange() {
  const pins = state.pinned.length ? flattened(layout.tree) : [];
  layout.places = new Map();
  const pinned = place(
    state.pinned.flatMap((key) => pins.filter((item) => item.key === key)),
    true,
  );
  const scrolled = place(layout.shown, false);
  Object.assign(layout, {
    pinned: pinned.list,
    pinnedHeight: pinned.height,
    scrolled: scrolled.list,
    height: scrolled.height,
  });
  resize();
}

export function resize() {
  byId("extent").style.height =
    `${Math.max(layout.height + fixedHeight(), scroller.clientHeight)}px`;
  byId("window").style.height = `${scroller.clientHeight}px`;
}

/** Pinned items stay at the top, and may take most of the room but not all. */
export function fixedHeight() {
  return Math.min(layout.pinnedHeight, Math.round(scroller.clientHeight * 0.7));
}

function pinnedScroll() {
  return Math.min(layout.pinnedScroll, layout.pinnedHeight - fixedHeight());
}

/** False if they cannot go further that way. @param {number} amount */
export function scrollPinned(amount) {
  const before = pinnedScroll();
  layout.pinnedScroll = Math.max(before + Math.round(amount), 0);
  scroller.dispatchEvent(new Event("scroll"));
  return pinnedScroll() !== before;
}

/** An item's top on the canvas. @param {Placed} placed */
export function topOf(placed) {
  return placed.isPinned
    ? placed.top - pinnedScroll()
    : placed.top + fixedHeight() - Math.round(scroller.scrollTop);
}

/** The part of the canvas in which an item can be seen. @param {Placed} placed @returns {[number, number]} */
export function roomOf(placed) {
  return placed.isPinned ? [0, fixedHeight()] : [fixedHeight(), scroller.clientHeight];
}

/** The items on screen, or within `margin` pixels of it. */
export function visibleItems(margin = 0) {
  const { scrolled } = layout;
  const from = scroller.scrollTop - margin;
  const to = scroller.scrollTop + scroller.clientHeight - fixedHeight() + margin;
  /** The number of items that start before `y`. @param {number} y */
  const before = (y) => {
    let [low, high] = [0, scrolled.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((scrolled[middle]?.top ?? 0) < y) low = middle + 1;
      else high = middle;
    }
    return low;
  };
  const pinned = layout.pinned.filter(
    (placed) => topOf(placed) < fixedHeight() && topOf(placed) + placed.height > 0,
  );
  return [...scrolled.slice(Math.max(before(from) - 1, 0), before(to)), ...pinned];
}

/** @param {Placed} placed @returns {Lane[]} */
export function lanesOf(placed, margin = 0) {
  const [first, end] = depthsOf(placed.item, placed.isFolded);
  const [top, [ceiling, floor]] = [topOf(placed) + PADDING, roomOf(placed)];
  const height = placed.item.counter ? PLOT_HEIGHT : LANE - 1;
  const lanes = [];
  const skipped = placed.item.counter
    ? 0
    : Math.max(0, Math.floor((ceiling - margin - top) / LANE));
  for (let row = skipped; first + row < end && top + row * LANE < floor + margin; row++) {
    const depth = first + row;
    lanes.push({
      key: `${placed.item.key}/${depth}`,
      placed,
      depth,
      top: top + row * LANE,
      height,
    });
  }
  return lanes;
}

export function visibleLanes(margin = 0) {
  return visibleItems(margin).flatMap((placed) => lanesOf(placed, margin));
}

/** @param {number} y on the canvas */
export function itemAt(y) {
  return visibleItems().findLast(
    (placed) =>
      y >= Math.max(topOf(placed), roomOf(placed)[0]) &&
      y < Math.min(topOf(placed) + placed.height, roomOf(placed)[1]),
  );
}

/** @param {number} y on the canvas */
export function laneAt(y) {
  const placed = itemAt(y);
  return placed && lanesOf(placed).find((lane) => y >= lane.top && y <= lane.top + lane.height);
}

/** Where a track's lane is, or the nearest that is not folded away. @param {number} track @param {number} depth */
export function rowOf(track, depth) {
  const placed = layout.places.get(track);
  if (!placed) return null;
  const [first, end] = depthsOf(placed.item, placed.isFolded);
  const row = Math.max(Math.min(depth, end - 1) - first, 0);
  return { placed, top: topOf(placed) + PADDING + row * LANE, height: LANE - 1 };
}

/** @param {string} key */
export function toggle(key) {
  const toggled = new Set(state.toggled);
  if (!toggled.delete(key)) toggled.add(key);
  update({ toggled });
}

/** Unfolds and scrolls until a track's lane can be seen. @param {number} track */
export function reveal(track, depth = 0) {
  if (!layout.places.has(track)) update({ filter: "" });
  for (
    let placed = layout.places.get(track);
    placed?.isFolded && (depth > 0 || placed.item.kind === "group");
    placed = layout.places.get(track)
  ) {
    toggle(placed.item.key);
  }
  const row = rowOf(track, depth);
  if (!row) return;
  const [ceiling, floor] = roomOf(row.placed);
  if (row.top >= ceiling && row.top + row.height <= floor) return;
  const amount = row.top - (ceiling + floor) / 2;
  if (row.placed.isPinned) scrollPinned(amount);
  else scroller.scrollTop += amount;
}

on(["outline"], () => {
  layout.tree = treeOf(state.outline.tracks);
  layout.tracks = new Map(state.outline.tracks.map((track) => [track.id, track]));
});
on(["outline", "filter"], () => {
  layout.shown = filtered(layout.tree, state.filter);
});
on(["outline", "filter", "toggled", "pinned"], arrange);
