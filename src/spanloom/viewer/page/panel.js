// The panel under the timeline: which pane it shows, and how tall it is.

import { byId, drag, tabs } from "./dom.js";
import { resize } from "./layout.js";
import { on, state, update } from "./state.js";

const LEAST_HEIGHT = 90;
const show = tabs("panels", (panel) => update({ panel }));
let height = Math.min(280, innerHeight / 3);
let last = "details";

export function foldPanel() {
  update({ panel: state.panel ? "" : last });
}

function draw() {
  last = state.panel || last;
  show(state.panel);
  byId("panel").style.height = state.panel ? `${height}px` : "";
  byId("fold-panel").textContent = state.panel ? "▾" : "▴";
  resize();
}

byId("grip").onpointerdown = (down) => {
  if (down.target !== down.currentTarget) return;
  const began = byId("panel").offsetHeight;
  drag(down, (pointer) => {
    height = Math.max(began + down.clientY - pointer.clientY, LEAST_HEIGHT);
    update({ panel: last });
    draw();
  });
};
byId("fold-panel").onclick = foldPanel;
on(["panel"], draw);
draw();
