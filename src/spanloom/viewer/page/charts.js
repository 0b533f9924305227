// Draws whatever sections the server sends. With a timeline at hand, their rows link to it.

import { byId, faint, fill, hideTip, make, showTip, table, tableRow } from "./dom.js";
import { brief, count, duration, number, percent } from "./format.js";
import { colourOf, palette } from "./theme.js";

const MOST_LABELLED = 14;
const MOST_BESIDE = 7; // columns, for a section that shares its line
const SERIES = ["--device", "--warm", "--accent", "--faint", "--line"];

/** @typedef {((link: Link) => void) | null} Follow */

/** @param {string} key @param {string | null} cell */
function written(key, cell) {
  if (cell === null) return "";
  if (key.endsWith("_ns")) return duration(cell);
  if (key.endsWith("_bytes")) return brief(Number(cell), "B");
  if (key.endsWith("_share")) return percent(Number(cell));
  if (/^-?\d+$/.test(cell)) return count(cell);
  return Number.isNaN(Number(cell)) ? cell : number(Number(cell));
}

/** @param {SectionRow[]} rows */
function greatest(rows) {
  return Math.max(...rows.map((row) => row.values.reduce((sum, value) => sum + value, 0))) || 1;
}

/** @param {SectionRow} row @param {Follow} follow */
function following({ link }, follow) {
  return link && follow ? () => follow(link) : null;
}

/** @param {string} className @param {Partial<CSSStyleDeclaration>} style */
function box(className, style) {
  const element = make("span", { className });
  Object.assign(element.style, style);
  return element;
}

/** @param {Section} section @param {Follow} follow */
function rowsChart({ label, series, columns, rows }, follow) {
  const most = greatest(rows);
  const isStacked = series.length > 1;
  const bar = (/** @type {SectionRow} */ { values, colour }) => {
    const own = colour ? colourOf(colour) : "var(--accent)";
    const parts = values.map((value, at) =>
      box("", { width: percent(value / most), background: isStacked ? `var(${SERIES[at]})` : own }),
    );
    return make(
      "td",
      { className: isStacked ? "wide" : "" },
      make("div", { className: isStacked ? "bar stacked" : "bar" }, ...parts),
    );
  };
  const headings = columns.map(([, title, isText]) => {
    const at = isStacked ? series.indexOf(title) : -1;
    return make(
      "th",
      { className: isText ? "text" : "number" },
      at >= 0 && box("swatch", { background: `var(${SERIES[at]})` }),
      title,
    );
  });
  return table(
    [make("th", {}, label), series.length > 0 && make("th"), ...headings],
    rows.map((row) => {
      const name = make(
        "td",
        { className: series.length === 1 ? "wide" : "", title: row.hint },
        row.label,
      );
      const cells = columns.map(([key, , isText], at) =>
        make(
          "td",
          { className: isText ? "text" : "number" },
          isText ? row.cells[at] : written(key, row.cells[at]),
        ),
      );
      return tableRow([name, series.length > 0 && bar(row), ...cells], following(row, follow));
    }),
  );
}

/** @param {Section} section @param {Follow} follow */
function columnChart({ columns: [[key]], rows }, follow) {
  const most = greatest(rows);
  const columns = rows.map((row) => {
    const text = written(key, row.cells[0]);
    const column = make(
      "button",
      {
        type: "button",
        ariaLabel: `${row.label}: ${text}`,
        onpointerleave: hideTip,
        onclick: following(row, follow),
      },
      rows.length <= MOST_LABELLED && make("span", {}, text),
    );
    column.style.height = percent(row.values[0] / most);
    column.onpointermove = (pointer) => showTip(pointer, make("b", {}, row.label), text);
    return column;
  });
  return make("div", { className: "columns" }, ...columns);
}

/** @param {Section} section @param {Follow} follow */
function findingList({ rows }, follow) {
  const items = rows.map((row) => {
    const [cost, share, evidence, advice] = row.cells;
    const onclick = following(row, follow);
    const place = `spanloom view TRACE --link '${new URLSearchParams(row.link ?? {})}'`;
    return make(
      "li",
      {},
      make("b", {}, row.label),
      make(
        "span",
        { className: "warning" },
        ` up to ${duration(cost ?? "0")}, ${percent(Number(share))} of the time`,
      ),
      make("div", {}, evidence),
      make("div", { className: "faint" }, `Try: ${advice}`),
      onclick
        ? make("button", { type: "button", className: "link", onclick }, "Show the worst case")
        : make("code", { className: "faint" }, place),
    );
  });
  return make("ol", { className: "findings" }, ...items);
}

/** @param {Section} section @param {Follow} follow */
function strips({ rows }, follow) {
  const drawn = rows.map((row) => {
    const [bytes, width] = [atob(row.cells[0] ?? ""), Number(row.cells[1])];
    const pixels = Uint32Array.from(bytes, (byte) => palette[byte.charCodeAt(0)]);
    const canvas = make("canvas", { className: "strip", width, height: bytes.length / width });
    canvas
      .getContext("2d")
      ?.putImageData(new ImageData(new Uint8ClampedArray(pixels.buffer), width), 0, 0);
    canvas.style.height = `${8 * canvas.height}px`;
    return tableRow(
      [
        make("td", { className: "track", title: row.hint }, row.label),
        make("td", { className: "wide" }, canvas),
      ],
      following(row, follow),
    );
  });
  return make("table", {}, make("tbody", {}, ...drawn));
}

/** The array as it lies, with row 0 at the bottom. @param {Section} section @param {Follow} follow */
function heatMap({ rows }, follow) {
  const [across, up] = [0, 1].map((at) => rows.map((row) => Number(row.cells[at])));
  const [left, top] = [Math.min(...across), Math.max(...up)];
  const tiles = rows.map((row, at) => {
    const share = row.cells[2] === null ? null : Number(row.cells[2]);
    const tile = make(
      "button",
      { type: "button", onclick: following(row, follow) },
      make("small", {}, row.label),
      share === null ? "?" : `${Math.round(100 * share)}%`,
    );
    Object.assign(tile.style, {
      gridColumn: across[at] - left + 1,
      gridRow: top - up[at] + 1,
      background: `color-mix(in srgb, var(--warm) ${100 * (share ?? 0)}%, transparent)`,
    });
    return tile;
  });
  return make("div", { className: "heat" }, ...tiles);
}

const CHARTS = {
  heat: heatMap,
  bars: rowsChart,
  table: rowsChart,
  columns: columnChart,
  findings: findingList,
  strips,
};

/** @param {Answers["summary"]} summary @param {Follow} follow */
export function drawSummary(summary, follow) {
  const figures = summary.figures.map(([key, value]) =>
    make("div", { className: "faint" }, make("b", {}, written(key, value)), key.replace("_ns", "")),
  );
  const sections = summary.sections.map((section) => {
    const { chart, columns, series, rows } = section;
    const isWordy = columns.some(
      ([, , isText], at) => isText && rows.some((row) => (row.cells[at] ?? "").length > 60),
    );
    const isAcross =
      CHARTS[chart] !== rowsChart ||
      series.length > 1 ||
      columns.length > MOST_BESIDE - series.length ||
      isWordy;
    return make(
      "section",
      { className: `${isAcross ? "across" : ""} ${isWordy && chart === "table" ? "wordy" : ""}` },
      make("h2", {}, section.title),
      CHARTS[chart](section, follow),
      section.note && faint(section.note),
    );
  });
  const [next, ...later] = summary.coming;
  const coming =
    next &&
    make(
      "section",
      { className: "across coming", role: "status" },
      make("progress"),
      make("b", {}, `Working out: ${next}`),
      later.length > 0 && faint(`Then: ${later.join(" · ")}`),
    );
  const top = make("section", { className: "figures" }, ...figures);
  const failure =
    summary.failure &&
    make("section", { className: "across warning" }, `This page is not whole: ${summary.failure}`);
  fill(byId("summary"), top, coming, failure, ...sections);
}
