// The pane about the selected span or mark.

import { byId, faint, fill, link, make } from "./dom.js";
import { exact, percent } from "./format.js";
import { layout, MARKS } from "./layout.js";
import { isSelected, select, selectArea } from "./selection.js";
import { on, state, update } from "./state.js";
import { swatch } from "./theme.js";
import { describe } from "./tree.js";
import { timesOf } from "./view.js";

/** @param {[string, import("./dom.js").Child][]} entries those without a value are left out */
function list(entries) {
  return make(
    "dl",
    {},
    ...entries.flatMap(([key, value]) =>
      value || value === "" ? [make("dt", {}, key), make("dd", {}, value)] : [],
    ),
  );
}

/** @param {TraceEvent} event */
function linkTo(event) {
  return link(make("span", { className: "named" }, swatch(event.colour), event.name), () =>
    select(event.id, "pan"),
  );
}

/** @param {Details} details */
function facts({ event, name, category, correlation, span_id }) {
  const [start, end] = timesOf(event);
  const track = layout.tracks.get(event.track);
  const isMark = event.depth === MARKS;
  const open = end > start ? `unfinished; at least ${exact(event.duration)}` : "unfinished";
  const share = end > start && ` (${percent(Number(event.self) / Number(event.duration))})`;
  return make(
    "div",
    {},
    make("h2", {}, swatch(event.colour), event.name || "(no name)"),
    name !== event.name && make("p", { className: "whole" }, name),
    list([
      ["Duration", !isMark && (event.unfinished ? open : exact(event.duration))],
      ["Self time", event.self && exact(event.self) + (share || "")],
      [isMark ? "Time" : "Start", exact(start - BigInt(state.outline.origin))],
      [isMark ? "time_ns" : "start_ns", event.start],
      ["Category", category || null],
      ["Track", track && describe(track)],
      ["correlation", correlation],
      ["span_id", span_id],
    ]),
    link("Find this name", () => update({ find: `"${name.slice(0, 2000)}"` })),
    end > start && " · ",
    end > start &&
      link("Totals over this span", () => selectArea({ start, end, tracks: [event.track] })),
  );
}

/** @param {Details} details */
function relations({ parents }) {
  const flows = (state.flows?.flows ?? []).map(({ name, from, to }) => {
    const other = isSelected(from) ? to : from;
    const after = BigInt(other.time) - BigInt((other === to ? from : to).time);
    const delay = after < 0n ? `${exact(-after)} earlier` : `${exact(after)} later`;
    const label = `${other === to ? "→" : "←"} ${delay}`;
    return /** @type {[string, Node | string]} */ ([
      label,
      other.event ? linkTo(other.event) : name,
    ]);
  });
  if (!flows.length && !parents.length) return null;
  return make(
    "div",
    {},
    flows.length > 0 && make("h3", {}, state.flows?.is_cut ? "Flows, the first only" : "Flows"),
    flows.length > 0 && list(flows),
    parents.length > 0 && make("h3", {}, "Inside"),
    list(
      parents.map((parent) => [
        parent.unfinished ? "unfinished" : exact(parent.duration),
        linkTo(parent),
      ]),
    ),
  );
}

function draw() {
  const details = state.selected;
  if (!details) {
    fill(byId("details"), faint("Click a span or a mark."));
    return;
  }
  const args =
    details.args.length > 0 && make("div", {}, make("h3", {}, "Arguments"), list(details.args));
  fill(byId("details"), facts(details), args, relations(details));
}

on(["selected", "flows", "theme"], draw);
draw();
