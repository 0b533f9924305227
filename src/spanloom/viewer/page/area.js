// The pane about the selected area: totals by name, and a flame graph.

import { ask, latest } from "./api.js";
import { byId, faint, fill, make, table, tableRow } from "./dom.js";
import { flameGraph } from "./flame.js";
import { count, counted, duration, exact } from "./format.js";
import { layout } from "./layout.js";
import { spanTracksOf } from "./overlays.js";
import { on, state, update } from "./state.js";
import { swatch } from "./theme.js";

const pane = byId("area");
const newest = latest();

/** @type {Record<string, (row: Total) => bigint>} */
const MEASURES = {
  total: (row) => BigInt(row.total),
  self: (row) => BigInt(row.self),
  count: (row) => BigInt(row.count),
  mean: (row) => BigInt(row.total) / BigInt(row.count),
};
let sortedBy = "total";

/** @param {Total[]} names @returns {HTMLElement} */
function totalsTable(names) {
  const measure = MEASURES[sortedBy];
  const headings = Object.keys(MEASURES).map((name) => {
    const onclick = () => {
      sortedBy = name;
      shown.replaceWith(totalsTable(names));
    };
    return make(
      "th",
      { className: "number linked", ariaSort: name === sortedBy ? "descending" : null, onclick },
      name,
    );
  });
  const rows = names
    .toSorted((first, second) => Number(measure(second) - measure(first)))
    .map((row) => {
      const cells = Object.entries(MEASURES).map(([name, of]) => {
        const isCount = name === "count";
        return make(
          "td",
          { className: "number", title: isCount ? "" : exact(of(row)) },
          isCount ? count(row.count) : duration(of(row)),
        );
      });
      const name = make(
        "td",
        { className: "wide", title: row.whole_name },
        swatch(row.colour),
        row.name,
      );
      return tableRow([name, ...cells], () => update({ find: `"${row.whole_name}"` }));
    });
  const shown = table([make("th", {}, "name"), ...headings], rows);
  return shown;
}

async function draw() {
  const { area } = state;
  fill(
    pane,
    faint(area ? "Adding up…" : "Drag across some tracks, or along the ruler for them all."),
  );
  const tracks = area?.tracks ?? [...layout.pinned, ...layout.scrolled].flatMap(spanTracksOf);
  const totals = await newest(area && ask("totals", { ...area, tracks }));
  if (!area || !totals) return;
  const cut =
    totals.names.length < totals.name_count
      ? ` The top ${count(totals.names.length)} of ${count(totals.name_count)} names are listed.`
      : "";
  const heading = `${counted(totals.spans, "span")} on ${counted(tracks.length, "track")} in ${duration(area.end - area.start)}, each for its part inside.${cut}`;
  fill(
    pane,
    make(
      "div",
      { className: "totals" },
      faint(heading),
      totals.spans > 0 && totalsTable(totals.names),
    ),
    totals.spans > 0 &&
      make(
        "div",
        { className: "flame" },
        flameGraph(totals.flame),
        !totals.is_flame_whole && faint("There are too many paths to show them all."),
      ),
  );
}

on(["area", "theme"], draw);
on(["filter", "pinned"], () => state.area?.tracks === null && draw());
draw();
