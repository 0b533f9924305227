// The keyboard.

import { byId } from "./dom.js";
import { foldPanel } from "./panel.js";
import { pointerShare } from "./pointer.js";
import { focusOnSelection, isSelected, select, selectArea } from "./selection.js";
import { state, update } from "./state.js";
import { goToStep } from "./steps.js";
import { pan, setView, wholeView, zoom } from "./view.js";

const ZOOM_PER_SECOND = 3.5; // in powers of e
const PAN_PER_SECOND = 1.2;
const TAP_SECONDS = 0.05;
const MOST_WAITING = 4; // or it would run on long after the key is up
const help = /** @type {HTMLDialogElement} */ (byId("help"));

/** By place on the keyboard, whatever its layout. @type {Map<string, (seconds: number) => void>} */
const MOVES = new Map([
  ["KeyW", (seconds) => zoom(Math.exp(-ZOOM_PER_SECOND * seconds), pointerShare)],
  ["KeyS", (seconds) => zoom(Math.exp(ZOOM_PER_SECOND * seconds), pointerShare)],
  ["KeyA", (seconds) => pan(-PAN_PER_SECOND * seconds)],
  ["KeyD", (seconds) => pan(PAN_PER_SECOND * seconds)],
]);

let stepping = Promise.resolve();
let waiting = 0;

/**
 * Moves take turns, since each starts from where the last one ends.
 * @param {(selected: Details) => TraceEvent | null | undefined} next
 */
function goTo(next) {
  if (waiting > MOST_WAITING) return;
  waiting++;
  stepping = stepping.then(async () => {
    const event = state.selected && next(state.selected);
    if (event) await select(event.id, "pan").catch(() => {});
    waiting--;
  });
}

/** @param {"from" | "to"} here @param {"from" | "to"} there */
function followFlow(here, there) {
  goTo(() => state.flows?.flows.find((flow) => isSelected(flow[here]))?.[there].event);
}

/** @param {string} id */
function typeIn(id) {
  byId(id).focus();
}

/** @type {Record<string, () => void>} */
const COMMANDS = {
  f: focusOnSelection,
  0: () => setView(wholeView(), true),
  n: () => goToStep(1),
  p: () => goToStep(-1),
  q: foldPanel,
  ",": () => goTo((selected) => selected.previous),
  ".": () => goTo((selected) => selected.next),
  "[": () => followFlow("to", "from"),
  "]": () => followFlow("from", "to"),
  "/": () => typeIn("find"),
  ":": () => {
    update({ page: "timeline", panel: "sql" });
    typeIn("query");
  },
  "?": () => help.showModal(),
  escape: () => selectArea(null),
};

/** Without a selection, the arrows scroll. @type {Record<string, () => void>} */
const ARROWS = {
  arrowleft: COMMANDS[","],
  arrowright: COMMANDS["."],
  arrowup: () => goTo((selected) => selected.parents[0]),
  arrowdown: () => goTo((selected) => selected.child),
};

/** @type {Set<string>} */
const down = new Set();
let speed = 1;
let isMoving = false;

/** @param {number} before */
function keepMoving(before) {
  isMoving = down.size > 0;
  if (!isMoving) return;
  requestAnimationFrame(() => {
    const now = performance.now();
    for (const code of down) MOVES.get(code)?.(Math.min((now - before) / 1000, 0.1) * speed);
    keepMoving(now);
  });
}

addEventListener("keydown", (event) => {
  const { target } = event;
  const key = event.key.toLowerCase();
  speed = event.shiftKey ? 3 : 1;
  if (target instanceof HTMLElement && target.matches("textarea, [type=search]")) {
    if (key === "escape") byId("scroller").focus();
    return;
  }
  // Some layouts type brackets with Ctrl and Alt.
  if (!state.outline || help.open || event.metaKey || event.ctrlKey !== event.altKey) return;
  const move = state.page === "timeline" && MOVES.get(event.code);
  const command = COMMANDS[key] ?? (state.selected && state.page === "timeline" && ARROWS[key]);
  if (move) {
    if (!down.has(event.code)) move(TAP_SECONDS * speed);
    down.add(event.code);
    if (!isMoving) keepMoving(performance.now());
  } else if (command) {
    event.preventDefault();
    command();
  }
});
addEventListener("keyup", (event) => {
  speed = event.shiftKey ? 3 : 1;
  down.delete(event.code);
});
addEventListener("blur", () => down.clear());
byId("show-help").onclick = COMMANDS["?"];
