// The SQL box. A row that says where it is links to the timeline.

import { follow } from "./address.js";
import { ask, Superseded } from "./api.js";
import { byId, fill, inputById, make, table, tableRow } from "./dom.js";
import { counted } from "./format.js";
import { on, state, update } from "./state.js";

const [query, button, ran] = [inputById("query"), byId("run"), byId("ran")];
let running = 0;

/** @param {string[]} columns @param {(string | null)[]} row @returns {Link | null} */
function linkOf(columns, row) {
  /** @param {string[]} names */
  const first = (...names) =>
    names.map((name) => row[columns.indexOf(name)]).find((cell) => /^-?\d+$/.test(cell ?? ""));
  const [id, track] = [first("span_id"), first("track_id", "from_track", "to_track")];
  if (id) return { go: `s${id}` };
  const [at, length] = [first("start_ns", "time_ns", "from_ns", "to_ns"), first("duration_ns")];
  const until = at && length ? String(BigInt(at) + BigInt(length)) : first("end_ns", "to_ns");
  const name = row[columns.indexOf("name")];
  if (!at && name) return { find: `"${name}"` };
  return at || track
    ? { ...(track && { track }), ...(at && { at }), ...(at && until && { until }) }
    : null;
}

/** @param {SqlResult} result */
function resultTable({ columns, are_numbers, rows }) {
  const classes = are_numbers.map((isNumber) => (isNumber ? "number" : ""));
  const names = columns.map((name) => name.toLowerCase());
  return table(
    columns.map((name, at) => make("th", { className: classes[at] }, name)),
    rows.map((row) => {
      const link = linkOf(names, row);
      const cells = row.map((cell, at) =>
        make(
          "td",
          { className: `${classes[at]} ${cell === null ? "faint" : ""}`, title: cell ?? "" },
          cell ?? "NULL",
        ),
      );
      return tableRow(cells, link && (() => follow(link, "sql")));
    }),
  );
}

async function run() {
  if (!query.value.trim()) return;
  const began = performance.now();
  running++;
  button.textContent = "Stop";
  ran.textContent = "Running…";
  try {
    const result = await ask("sql", { query: query.value });
    fill(byId("rows"), resultTable(result));
    const rows = `${result.is_cut ? "The first " : ""}${counted(result.rows.length, "row")}`;
    ran.textContent = `${rows}, in ${((performance.now() - began) / 1000).toFixed(2)} s`;
  } catch (error) {
    if (running === 1) ran.textContent = error instanceof Superseded ? "Stopped" : "";
    if (!(error instanceof Superseded)) {
      fill(
        byId("rows"),
        make("p", { className: "warning" }, error instanceof Error ? error.message : String(error)),
      );
    }
  } finally {
    if (!--running) button.textContent = "Run";
  }
}

button.onclick = () => (running ? ask("sql") : run());
query.oninput = () => update({ query: query.value });
on(["query"], () => {
  if (query.value !== state.query) query.value = state.query;
});
query.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
};
on(["panel"], () => state.panel === "sql" && !running && ask("sql"));
