// The summary page: whatever sections the server sends, as charts whose rows link to the timeline.

import { follow } from "./address.js";
import { ask } from "./api.js";
import { byId, faint, fill, hideTip, make, showTip, table, tableRow } from "./dom.js";
import { count, counted, duration, number, percent } from "./format.js";
import { on, state } from "./state.js";
import { colourOf } from "./theme.js";

const [MOST_COLUMNS, MOST_LABELLED] = [400, 14];
const TEXT_KEYS = ["stack", "last_finished", "unit", "message"];
const page = byId("summary");

/** @param {string} key @param {string | null} cell */
function written(key, cell) {
  if (cell === null || TEXT_KEYS.includes(key)) return cell ?? "";
  if (key.endsWith("_ns")) return duration(cell);
  if (key.endsWith("_share")) return percent(Number(cell));
  return /^\d+$/.test(cell)
    ? count(cell)
    : Number.isNaN(Number(cell))
      ? cell
      : number(Number(cell));
}

/** @param {SectionRow[]} rows */
function greatest(rows) {
  return rows.reduce((most, row) => Math.max(most, row.value ?? 0), 0) || 1;
}

/** @param {Section} section */
function rowsChart({ chart, columns, rows }) {
  const most = greatest(rows);
  const classOf = (/** @type {string} */ key) => (TEXT_KEYS.includes(key) ? "text" : "number");
  const bar = (/** @type {SectionRow} */ { value, colour }) => {
    const filled = make("div");
    Object.assign(filled.style, {
      width: percent((value ?? 0) / most),
      background: colour ? colourOf(colour) : "",
    });
    return make("td", {}, make("div", { className: "bar" }, filled));
  };
  return table(
    [
      make("th"),
      chart === "bars" && make("th"),
      ...columns.map(([key, title]) => make("th", { className: classOf(key) }, title)),
    ],
    rows.map((row) => {
      const label = make(
        "td",
        { className: chart === "bars" ? "wide" : "", title: row.hint ?? "" },
        row.label,
      );
      const cells = columns.map(([key], at) =>
        make("td", { className: classOf(key) }, written(key, row.cells[at])),
      );
      const { link } = row;
      return tableRow(
        [label, chart === "bars" && bar(row), ...cells],
        link && (() => follow(link)),
      );
    }),
  );
}

/** Where there are too many rows, each column is the greatest of its share. @param {Section} section */
function columnChart({ columns: [[key]], rows }) {
  const most = greatest(rows);
  const stride = Math.ceil(rows.length / MOST_COLUMNS);
  const textOf = (/** @type {SectionRow} */ row) => written(key, row.cells[0]);
  const byValue = (/** @type {SectionRow} */ first, /** @type {SectionRow} */ second) =>
    (second.value ?? 0) - (first.value ?? 0);
  const chart = make("div", { className: "columns" });
  for (let first = 0; first < rows.length; first += stride) {
    const [row] = rows.slice(first, first + stride).sort(byValue);
    const column = make("button", {
      type: "button",
      ariaLabel: `${row.label}: ${textOf(row)}`,
      onpointerleave: hideTip,
    });
    column.style.height = percent((row.value ?? 0) / most);
    column.onpointermove = (pointer) => showTip(pointer, make("b", {}, row.label), textOf(row));
    column.onclick = () => row.link && follow(row.link);
    if (rows.length <= MOST_LABELLED) column.append(make("span", {}, textOf(row)));
    chart.append(column);
  }
  const ranked = rows.toSorted(byValue);
  const [top, middle, least] = [0, ranked.length >> 1, ranked.length - 1].map((at) =>
    textOf(ranked[at]),
  );
  return make(
    "div",
    {},
    chart,
    faint(
      `${counted(rows.length, "value")}: least ${least}, median ${middle}, greatest ${top} (${ranked[0].label})`,
    ),
  );
}

/** @type {Answers["summary"] | null} */
let summary = null;
let generation = 0;
let isLoading = false;

function draw() {
  // A row must outlast a click on it, however fast the trace grows.
  if (!summary || page.matches(":active")) return;
  const figures = summary.figures.map(([key, value]) =>
    make("div", { className: "faint" }, make("b", {}, written(key, value)), key.replace("_ns", "")),
  );
  const sections = summary.sections.map((section) => {
    const isAcross =
      section.chart === "columns" ||
      section.columns.some(([key]) => key === "stack" || key === "message");
    return make(
      "section",
      { className: isAcross ? "across" : "" },
      make("h2", {}, section.title),
      (section.chart === "columns" ? columnChart : rowsChart)(section),
    );
  });
  fill(page, make("section", { className: "figures" }, ...figures), ...sections);
}

async function load() {
  if (state.page !== "summary" || isLoading || generation === state.outline.generation) return;
  if (!summary) fill(page, faint("Adding up…"));
  const asked = state.outline.generation;
  isLoading = true;
  summary = await ask("summary").finally(() => {
    isLoading = false;
  });
  generation = asked;
  draw();
  load();
}

on(["page", "outline"], load);
on(["theme"], draw);
page.onpointerup = () => state.outline.is_live && setTimeout(draw);
