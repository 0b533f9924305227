// Opens the trace, and says what goes wrong.

import "./timeline.js";
import "./keys.js";
import "./details.js";
import "./area.js";
import "./sql.js";
import "./summary.js";
import { follow, restore } from "./address.js";
import { ask, SILENCE, Superseded, sleep } from "./api.js";
import { byId, tabs } from "./dom.js";
import { counted } from "./format.js";
import { followRecording } from "./live.js";
import { on, state, update } from "./state.js";
import { loadSteps } from "./steps.js";
import { machineName } from "./tree.js";

const PROGRESS_MS = 250;
const showPage = tabs("pages", (page) => state.outline && follow({ page }));

async function showProgress() {
  for (await sleep(PROGRESS_MS); !byId("opening").hidden; await sleep(PROGRESS_MS)) {
    const { label, done, total } = await ask("progress");
    byId("task").textContent = label;
    if (total) byId("progress").setAttribute("value", String(done / total));
  }
}

function drawHeader() {
  const { name, path, notices, is_live } = state.outline;
  const machines = [...new Set(state.outline.tracks.map(machineName))];
  byId("machine").textContent = machines.length === 1 ? machines[0] : "";
  document.title = `${name} · spanloom`;
  Object.assign(byId("title"), { textContent: name, title: path });
  // While it is recorded, every span that is open is unfinished.
  const told = notices.filter(
    ({ kind }) => !is_live || !["still_recording", "left_out", "unfinished_span"].includes(kind),
  );
  const title = told.map(({ kind, count, message }) => `${kind} (${count}): ${message}`).join("\n");
  Object.assign(byId("notices"), {
    hidden: !told.length,
    textContent: counted(told.length, "notice"),
    title,
  });
}

addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Superseded) event.preventDefault();
  else Object.assign(byId("trouble"), { hidden: false, textContent: event.reason.message });
});
byId("trouble").onclick = () => Object.assign(byId("trouble"), { hidden: true });
byId("notices").onclick = () => follow({ page: "summary" });
on(["outline"], drawHeader);
addEventListener(
  "answered",
  () => byId("trouble").textContent === SILENCE && Object.assign(byId("trouble"), { hidden: true }),
);
on(["page"], () => showPage(state.page));

async function open() {
  showProgress();
  const outline = await ask("outline", { known: 0 }).finally(() => {
    byId("opening").hidden = true;
  });
  showPage(state.page);
  update({ outline });
  byId("scroller").focus({ preventScroll: true });
  addEventListener("painted", loadSteps, { once: true });
  await restore();
  await followRecording();
}

open();
