// The view, kept after the URL's "#". Links into the timeline have the same fields.

import { byId } from "./dom.js";
import { reveal } from "./layout.js";
import { findNext } from "./search.js";
import { select, selectArea } from "./selection.js";
import { on, state, update } from "./state.js";
import { focus, isSame, setView, wholeView } from "./view.js";

const EVENT_ID = /^([sm]\d{1,18}|u\d{1,9}_\d{1,9}_-?\d{1,19})$/;
const SETTLE_MS = 200;
const LONGEST_QUERY = 8000;
const scroller = byId("scroller");
let settling = 0;
let scrolled = 0; // a hidden element says 0

/** @param {string | null | undefined} text */
function timeOf(text) {
  return text && /^-?\d{1,19}$/.test(text) && BigInt.asIntN(64, BigInt(text)) === BigInt(text)
    ? BigInt(text)
    : null;
}

function write() {
  const { view, area } = state;
  const isWhole = isSame(view, wholeView());
  const fields = {
    page: state.page !== "timeline" && state.page,
    from: !isWhole && String(view.start),
    to: !isWhole && String(view.start + view.duration),
    y: Math.round(scrolled),
    select: state.selected?.event.id,
    area: area && [area.start, area.end, ...(area.tracks ?? ["all"])].join("_"),
    panel: state.panel,
    find: state.find,
    args: state.isFindEverywhere && "1",
    filter: state.filter,
    theme: state.theme,
    sql: state.query.length <= LONGEST_QUERY && state.query,
  };
  const lists = [
    ...state.pinned.map((key) => ["pin", key]),
    ...[...state.toggled].map((key) => ["fold", key]),
  ];
  const given = Object.entries(fields).flatMap(([name, value]) =>
    value ? [[name, String(value)]] : [],
  );
  history.replaceState(null, "", `#${new URLSearchParams([...given, ...lists])}`);
}

function writeSoon() {
  clearTimeout(settling);
  if (state.outline) settling = setTimeout(write, SETTLE_MS);
}

/** Shows what the URL says. A field that makes no sense is left out. */
export async function restore() {
  clearTimeout(settling);
  const fields = new URLSearchParams(location.hash.slice(1));
  const oneOf = (/** @type {string} */ name, /** @type {string[]} */ ...choices) =>
    choices.find((choice) => choice === fields.get(name)) ?? "";
  const [pinned, toggled] = [[...new Set(fields.getAll("pin"))], fields.getAll("fold")];
  const shown = {
    page: oneOf("page", "summary") || "timeline",
    panel: oneOf("panel", "details", "area", "sql"),
  };
  update({
    ...shown,
    ...(String(pinned) !== String(state.pinned) && { pinned }),
    ...(String(toggled) !== String([...state.toggled]) && { toggled: new Set(toggled) }),
    filter: fields.get("filter") ?? "",
    theme: oneOf("theme", "light", "dark"),
  });
  const [from, to] = [timeOf(fields.get("from")), timeOf(fields.get("to"))];
  const hasView = from !== null && to !== null;
  setView(hasView ? { start: from, duration: to - from } : wholeView(), true);
  update({ find: fields.get("find") ?? "", isFindEverywhere: fields.has("args") });
  scrolled = Number(fields.get("y")) || 0;
  scroller.scrollTop = scrolled;
  if (fields.has("sql")) update({ query: fields.get("sql") ?? "" });
  const [first, last, ...tracks] = (fields.get("area") ?? "").split("_");
  const [start, end, id] = [timeOf(first), timeOf(last), fields.get("select") ?? ""];
  const chosen =
    tracks[0] === "all" ? null : tracks.filter((track) => /^-?\d{1,9}$/.test(track)).map(Number);
  selectArea(
    start !== null && end !== null && start <= end ? { start, end, tracks: chosen } : null,
  );
  if (EVENT_ID.test(id)) await select(id, "stay");
  // A link, which the page never writes itself, says where to go and leaves the rest to the page.
  if (fields.has("go") || fields.has("at")) await goTo(Object.fromEntries(fields), "details");
  else if (fields.has("panel") || hasView) update(shown);
}

/**
 * Goes to a link's `page`, event `go`, `find`, `filter`, `track`, or time from `at` to `until`.
 * The browser's Back returns.
 * @param {Link} link
 */
export async function follow(link, panel = "details") {
  write();
  history.pushState(null, "", location.hash);
  await goTo(link, panel);
}

/** @param {Link} link @param {string} panel */
async function goTo(link, panel) {
  update({ page: link.page ?? "timeline" });
  scroller.scrollTop = scrolled;
  if (link.filter) update({ filter: link.filter });
  const [at, until] = [timeOf(link.at), timeOf(link.until)];
  if (at !== null) {
    const end = until !== null && until > at ? until : at;
    selectArea({ start: at, end, tracks: link.track ? [Number(link.track)] : null });
    update({ panel: panel === "sql" ? panel : "" });
    focus(at, end);
  }
  if (link.track) reveal(Number(link.track));
  if (EVENT_ID.test(link.go ?? "")) await select(link.go, "zoom", panel);
  if (link.find) {
    update({ find: link.find, isFindEverywhere: false });
    if (panel !== "sql") await findNext(1);
  }
}

on(
  [
    "view",
    "toggled",
    "pinned",
    "filter",
    "find",
    "isFindEverywhere",
    "selected",
    "area",
    "page",
    "panel",
    "theme",
    "query",
  ],
  writeSoon,
);
scroller.addEventListener("scroll", () => {
  if (state.page === "timeline") scrolled = scroller.scrollTop;
  writeSoon();
});
addEventListener("popstate", () => state.outline && restore());
