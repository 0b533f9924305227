// The mouse, the wheel and fingers on the timeline.

import { ask } from "./api.js";
import { shareAcross } from "./canvas.js";
import { byId, drag, hideTip, make, showTip } from "./dom.js";
import { duration, exact } from "./format.js";
import { frameWidth, rowRequest } from "./frames.js";
import { fixedHeight, itemAt, laneAt, layout, MARKS, reveal, scrollPinned } from "./layout.js";
import { gapText, placeOfGap, spanTracksOf } from "./overlays.js";
import { focusOnSelection, select, selectArea } from "./selection.js";
import { on, state, update } from "./state.js";
import { swatch } from "./theme.js";
import { pan, shareOf, timeAt, wholeView, zoom } from "./view.js";

const [tracks, ruler, overview, scroller] = ["tracks", "ruler", "overview", "scroller"].map(byId);
const CLICK_SLACK = 4;
const DOUBLE_CLICK_MS = 600;

/** Where the keys zoom. */
export let pointerShare = 0.5;

/** @param {MouseEvent} pointer */
function yOf(pointer) {
  return pointer.clientY - tracks.getBoundingClientRect().top;
}

/** @param {MouseEvent} pointer */
async function eventAt(pointer) {
  const lane = laneAt(yOf(pointer));
  if (!lane || lane.placed.item.counter) return null;
  const width = frameWidth();
  const pixel = Math.min(Math.max(Math.floor(shareAcross(tracks, pointer) * width), 0), width - 1);
  const reach = Math.ceil((lane.depth === MARKS ? 6 : 2) * devicePixelRatio);
  return ask("pick", { ...state.view, width, pixel, reach, row: rowRequest(lane) });
}

/** @param {MouseEvent} pointer @returns {Promise<[TraceEvent | null, (Node | string)[]]>} */
async function describeAt(pointer) {
  const [share, placed] = [shareAcross(tracks, pointer), itemAt(yOf(pointer))];
  const slack = 2 / tracks.clientWidth;
  const gap = state.outline.gaps.find(
    (each) =>
      shareOf(BigInt(each.start)) - slack <= share &&
      share <= shareOf(BigInt(each.end)) + slack &&
      [undefined, placed].includes(placeOfGap(each)),
  );
  const warnings = gap
    ? [make("span", { className: "warning" }, `${gapText(gap)} (${gap.kind})`)]
    : [];
  const counter = placed?.item.counter;
  if (counter) {
    const sample = await ask("sample", { series: counter.series, time: timeAt(share) });
    if (!sample) return [null, warnings];
    const since = exact(BigInt(sample.time) - BigInt(state.outline.origin));
    const value = `${sample.value.replace(/\.0$/, "")} ${counter.unit}`;
    return [null, [make("b", {}, value), `${counter.name}, since ${since}`, ...warnings]];
  }
  const event = await eventAt(pointer);
  if (!event) return [null, warnings];
  const times =
    event.self === null ? "mark" : `${duration(event.duration)}, self ${duration(event.self)}`;
  const name = make("b", {}, swatch(event.colour), event.name);
  return [event, [name, event.unfinished ? "unfinished" : times, ...warnings]];
}

/** @type {MouseEvent | null} */
let hovering = null;
let isDescribing = false;

/** One request at a time, always for the latest place. @param {MouseEvent | null} pointer */
async function hover(pointer) {
  hovering = pointer;
  if (!pointer) {
    hideTip();
    update({ hovered: null });
  }
  if (!pointer || isDescribing) return;
  isDescribing = true;
  const [hovered, lines] = await describeAt(pointer).finally(() => {
    isDescribing = false;
  });
  if (!hovering) return;
  showTip(hovering, ...lines);
  tracks.style.cursor = hovered ? "pointer" : "";
  if (hovered?.id !== state.hovered?.id) update({ hovered });
  if (hovering !== pointer) hover(hovering);
}

/** @param {PointerEvent} down @param {boolean} isAcrossAll */
function dragArea(down, isAcrossAll) {
  const items = [...layout.pinned, ...layout.scrolled];
  const placeOf = (/** @type {PointerEvent} */ pointer) => {
    const placed = itemAt(Math.min(Math.max(yOf(pointer), 0), tracks.clientHeight - 1));
    const place = items.findIndex(({ item }) => item.key === placed?.item.key);
    return place < 0 ? items.length - 1 : place;
  };
  const timeOf = (/** @type {PointerEvent} */ pointer) =>
    timeAt(Math.min(Math.max(shareAcross(tracks, pointer), 0), 1));
  const [began, first] = [timeOf(down), placeOf(down)];
  let hasMoved = false;
  const move = (/** @type {PointerEvent} */ pointer) => {
    if (hasMoved && !state.draft) return; // Esc has cleared it
    if (!state.draft && Math.abs(pointer.clientX - down.clientX) < CLICK_SLACK) return;
    hasMoved = true;
    const y = yOf(pointer);
    if (!isAcrossAll) scroller.scrollTop += Math.max(y - tracks.clientHeight, 0) + Math.min(y, 0);
    const [time, last] = [timeOf(pointer), placeOf(pointer)];
    const chosen = items.slice(Math.min(first, last), Math.max(first, last) + 1);
    const [start, end] = time < began ? [time, began] : [began, time];
    update({ draft: { start, end, tracks: isAcrossAll ? null : chosen.flatMap(spanTracksOf) } });
  };
  drag(down, move, () => (hasMoved || isAcrossAll ? selectArea(state.draft) : click(down)));
}

let clicked = { at: -Infinity, done: Promise.resolve() };

/** @param {MouseEvent} pointer */
function click(pointer) {
  const choose = async () => {
    const event = await eventAt(pointer);
    if (!event) return selectArea(null);
    await select(event.id, "stay");
    // The panel may have opened over it.
    if (yOf(pointer) > tracks.clientHeight) reveal(event.track, event.depth);
  };
  clicked = { at: pointer.timeStamp, done: choose() };
}

/** The pointers that hold the timeline: one pans it, and two pinch it. @type {Map<number, PointerEvent>} */
const held = new Map();
let grip = { view: state.view, scroll: 0, share: 0, y: 0, spread: 0 };

function measureGrip() {
  const pointers = [...held.values()];
  const [first, last] = [pointers[0], pointers[pointers.length - 1]];
  const share = (shareAcross(tracks, first) + shareAcross(tracks, last)) / 2;
  const spread = Math.max(
    Math.hypot(first.clientX - last.clientX, first.clientY - last.clientY),
    1,
  );
  return {
    view: state.view,
    scroll: scroller.scrollTop,
    share,
    y: (first.clientY + last.clientY) / 2,
    spread,
  };
}

/** @param {PointerEvent} down */
function hold(down) {
  held.set(down.pointerId, down);
  grip = measureGrip();
  const move = (/** @type {PointerEvent} */ pointer) => {
    held.set(pointer.pointerId, pointer);
    const now = measureGrip();
    if (held.size > 1) zoom(grip.spread / now.spread, grip.share, grip.view);
    pan(grip.share - now.share, held.size > 1 ? state.view : grip.view);
    scroller.scrollTop = grip.scroll + grip.y - now.y;
  };
  drag(down, move, (up) => {
    held.delete(up.pointerId);
    const isTap =
      up.pointerType === "touch" &&
      Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) < CLICK_SLACK;
    if (held.size) grip = measureGrip();
    else if (isTap) click(up);
  });
}

/** A trackpad's pinch arrives as a wheel with Ctrl. @param {WheelEvent} wheel */
function turn(wheel) {
  const scale = wheel.deltaMode ? 30 : 1;
  const [across, down] = [wheel.deltaX * scale, wheel.deltaY * scale];
  if (wheel.shiftKey || Math.abs(across) > Math.abs(down)) {
    pan((across || down) / tracks.clientWidth);
  } else if (wheel.ctrlKey || wheel.metaKey || wheel.currentTarget !== tracks) {
    const share = shareAcross(tracks, wheel);
    const still = wheel.currentTarget === overview ? shareOf(timeAt(share, wholeView())) : share;
    zoom(Math.exp(Math.min(Math.max(down, -40), 40) / 100), Math.min(Math.max(still, 0), 1));
  } else if (yOf(wheel) >= fixedHeight() || !scrollPinned(down)) {
    return;
  }
  wheel.preventDefault();
}

for (const canvas of [tracks, ruler]) {
  canvas.onpointerdown = (down) => {
    hover(null);
    if (down.pointerType === "touch" || down.shiftKey || down.button === 1) hold(down);
    else if (down.button === 0) dragArea(down, canvas === ruler);
  };
  canvas.onpointermove = (pointer) => {
    pointerShare = Math.min(Math.max(shareAcross(tracks, pointer), 0), 1);
    if (canvas === tracks && !pointer.buttons) hover(pointer);
  };
}
for (const canvas of [tracks, ruler, overview])
  canvas.addEventListener("wheel", turn, { passive: false });
// Its second half may land on the panel.
addEventListener("dblclick", (pointer) => {
  if (pointer.timeStamp - clicked.at < DOUBLE_CLICK_MS)
    clicked.done.then(focusOnSelection, () => {});
});
tracks.onpointerleave = () => hover(null);
scroller.addEventListener("scroll", () => hover(null));
on(["page"], () => hover(null));
on(["view"], () => hover(hovering));
