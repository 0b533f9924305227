// Finding by name across the whole trace, from the left edge of the view onwards.

import { ask, latest } from "./api.js";
import { byId, inputById } from "./dom.js";
import { count } from "./format.js";
import { layout, visibleItems } from "./layout.js";
import { select } from "./selection.js";
import { on, state, update } from "./state.js";
import { shareOf, timesOf } from "./view.js";

const TYPING_MS = 200;
const FAR = 2n ** 63n - 1n;
const [box, everywhere, found] = [inputById("find"), inputById("everywhere"), byId("found")];
const newestCount = latest();

class Search {
  /** @type {Answers["count"] | null} */
  counts = null;
  /** How many matches the current one is past the first in view. @type {number | null} */
  #offset = null;
  #terms = { find: state.find, everywhere: state.isFindEverywhere };
  #began = state.view.start;
  #last = { time: String(this.#began), place: String(-FAR) };
  /** @type {Match[]} */
  #coming = [];
  #direction = 1;
  #pending = 0;
  #moving = Promise.resolve();

  /** Whether the user has gone elsewhere since it began or last moved. */
  isLeft() {
    if (this.#pending) return false;
    if (this.#offset === null) return this.#began !== state.view.start;
    const share = shareOf(BigInt(this.#last.time));
    const isSelected = state.selected?.event.start === this.#last.time;
    const endShare =
      state.selected && isSelected ? shareOf(timesOf(state.selected.event)[1]) : share;
    return share > 1 || endShare < 0;
  }

  async count() {
    this.counts = await newestCount(ask("count", { ...this.#terms, time: this.#began }));
    if (this === search) update({ matchesAt: this.counts.whole });
    this.#tell();
  }

  /** Moves take turns, so that none is lost when they come quickly. @param {1 | -1} direction */
  move(direction) {
    this.#pending++;
    const moved = this.#moving.then(() => this.#move(direction)).finally(() => this.#pending--);
    this.#moving = moved.catch(() => {});
    return moved;
  }

  /** @param {1 | -1} direction */
  async #move(direction) {
    const back = direction < 0;
    if (direction !== this.#direction) this.#coming = [];
    this.#direction = direction;
    const edge = back ? FAR : -FAR;
    for (const from of [this.#last, { time: edge, place: edge }]) {
      if (!this.#coming.length)
        this.#coming = await ask("search", { ...this.#terms, ...from, back });
    }
    const match = this.#coming.shift();
    if (!match || this !== search) return;
    this.#last = { time: match[1], place: match[2] };
    this.#offset = this.#offset === null ? Math.min(direction, 0) : this.#offset + direction;
    this.#tell();
    await select(match[0], "pan");
  }

  #tell() {
    if (!this.counts || this !== search) return;
    const { total, before } = this.counts;
    const place =
      this.#offset !== null && total && ((((before + this.#offset) % total) + total) % total) + 1;
    found.textContent = place ? `${count(place)} of ${count(total)}` : `${count(total)} found`;
  }
}

/** @type {Search | null} */
let search = null;
let typing = 0;

/** @param {1 | -1} direction */
export function findNext(direction) {
  clearTimeout(typing);
  if (box.value !== shownText()) update({ find: box.value });
  if (search?.isLeft()) begin();
  return search?.move(direction);
}

/** A name can hold line breaks, and the box cannot. */
function shownText() {
  return state.find.replace(/[\r\n]/g, "");
}

function begin() {
  search = state.find ? new Search() : null;
  found.textContent = search ? "…" : "";
  search?.count();
}

on(["find", "isFindEverywhere"], () => {
  box.value = shownText();
  everywhere.checked = state.isFindEverywhere;
  begin();
});
let sighting = 0;
const newestSightings = latest();

async function sight() {
  const { view, find, isFindEverywhere: everywhere } = state;
  const seen = await newestSightings(
    find ? ask("sightings", { ...view, find, everywhere, rows: rowsNearby() }) : null,
  );
  update({ sightings: seen && { seen, view } });
}

/** The tracks that each item stands for, on screen and half a screen around it. */
function rowsNearby() {
  return visibleItems(innerHeight / 2).map((placed) => ({
    tracks: placed.item.tracks.map(({ id }) => id).filter((id) => layout.places.get(id) === placed),
  }));
}

function sightSoon() {
  clearTimeout(sighting);
  sighting = setTimeout(sight, TYPING_MS);
}

on(["find", "isFindEverywhere"], () => update({ sightings: null, matchesAt: [] }));
on(["find", "isFindEverywhere", "view", "toggled", "pinned", "filter", "page"], sightSoon);
byId("scroller").addEventListener("scroll", sightSoon);
addEventListener("resize", sightSoon);
on(["outline"], () => search?.counts && search.count());
box.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => update({ find: box.value }), TYPING_MS);
};
box.onkeydown = (event) => {
  if (event.key === "Enter") findNext(event.shiftKey ? -1 : 1);
  // Escape would empty the box; here it only leaves it.
  if (event.key === "Escape") event.preventDefault();
};
box.onfocus = () => box.select();
everywhere.onchange = () => update({ isFindEverywhere: everywhere.checked });
byId("find-next").onclick = () => findNext(1);
byId("find-previous").onclick = () => findNext(-1);
