// The names on the left, for the items on screen only; and the controls that choose among them.

import { byId, inputById, make } from "./dom.js";
import { counted } from "./format.js";
import { canFold, layout, roomOf, toggle, topOf, visibleItems } from "./layout.js";
import { on, state, update } from "./state.js";
import { describe, flattened } from "./tree.js";

const LINE = 22;
const filter = inputById("filter");

/** @type {Map<string, HTMLElement>} */
let shown = new Map();

/** @param {Placed} placed */
function heading({ item, isFolded, isPinned }) {
  const [track] = item.tracks;
  const pin = make("button", { type: "button", className: "pin" }, isPinned ? "Unpin" : "Pin");
  pin.onclick = (event) => {
    event.stopPropagation();
    update({
      pinned: isPinned
        ? state.pinned.filter((key) => key !== item.key)
        : [...state.pinned, item.key],
    });
  };
  const hidden =
    item.kind === "group" ? counted(item.children.length, "track") : counted(track.depths, "level");
  const owner = isPinned ? describe(track).split(" · ").slice(1).join(" · ") : "";
  const element = make(
    "div",
    {
      className: `heading ${item.kind}`,
      title:
        item.kind === "track" ? `${describe(track)}\n${counted(track.spans, "span")}` : item.label,
    },
    item.chip && make("span", { className: "chip" }, item.chip),
    make("span", { className: "name" }, item.label),
    make("span", { className: "note" }, isFolded ? hidden : owner || item.note),
    item.kind !== "group" && pin,
  );
  element.classList.toggle("pinned", isPinned);
  element.classList.toggle("device", track.kind === "device");
  element.style.paddingLeft = `${6 + 10 * (isPinned ? 0 : item.level)}px`;
  if (canFold(item)) {
    Object.assign(element, { ariaExpanded: String(!isFolded), onclick: () => toggle(item.key) });
  }
  return element;
}

export function drawHeadings() {
  const before = shown;
  shown = new Map();
  const selected = state.selected && layout.places.get(state.selected.event.track);
  for (const placed of visibleItems()) {
    // Kept while it looks the same, so that a click outlasts a live trace's growth.
    const { key, label, note, children } = placed.item;
    const looks = [
      key,
      label,
      note,
      placed.isFolded,
      placed.isPinned,
      canFold(placed.item),
      children.length,
    ].join("\n");
    const element = before.get(looks) ?? byId("headings").appendChild(heading(placed));
    before.delete(looks);
    shown.set(looks, element);
    const [ceiling, floor] = roomOf(placed);
    const bottom = Math.min(topOf(placed) + placed.height, placed.isPinned ? floor : floor + LINE);
    // A tall track's name stays in sight.
    const top = Math.max(topOf(placed), Math.min(ceiling, bottom - LINE));
    Object.assign(element.style, { translate: `0 ${top}px`, height: `${bottom - top}px` });
    element.classList.toggle("chosen", placed === selected);
  }
  for (const element of before.values()) element.remove();
  const empty = byId("empty");
  empty.hidden = shown.size > 0;
  empty.textContent = layout.tree.length
    ? "No track matches the filter."
    : "This trace has no events.";
}

filter.oninput = () => update({ filter: filter.value });
on(["filter"], () => {
  filter.value = state.filter;
  byId("scroller").scrollTop = 0;
});
byId("fold-all").onclick = () => {
  const shouldFold = layout.scrolled.some(
    ({ item, isFolded }) => item.kind === "group" && !isFolded,
  );
  const groups = flattened(layout.shown).filter((item) => item.kind === "group");
  update({
    toggled: new Set(
      groups.filter((item) => item.foldsByDefault !== shouldFold).map((item) => item.key),
    ),
  });
};
