// A flame graph, with its roots at the top. A click zooms to a box.

import { prepare, shareAcross, write } from "./canvas.js";
import { hideTip, make, showTip } from "./dom.js";
import { counted, duration, percent } from "./format.js";
import { colourOf, colours } from "./theme.js";

const ROW = 17;

/** @typedef {{path: Total, children: Box[], parent: Box | null, depth: number, left: number, size: number}} Box */

/** Each box's place as a share of the whole. @param {Totals["flame"]} paths */
function boxesOf(paths) {
  const roots = paths.filter((path) => path.parent < 0);
  const total = String(roots.reduce((sum, path) => sum + BigInt(path.total), 0n));
  const count = roots.reduce((sum, path) => sum + path.count, 0);
  const all = { name: "all", whole_name: "all", colour: 128, count, total, self: "0" };
  /** @type {Box[]} */
  const boxes = [{ path: all, children: [], parent: null, depth: 0, left: 0, size: 1 }];
  for (const path of paths) {
    const parent = boxes[path.parent + 1];
    boxes.push({ path, children: [], parent, depth: parent.depth + 1, left: 0, size: 0 });
    parent.children.push(boxes[boxes.length - 1]);
  }
  for (const box of boxes) {
    // Children that overlap can outlast their parent.
    const whole = Math.max(
      Number(box.path.total),
      box.children.reduce((sum, child) => sum + Number(child.path.total), 0),
      1,
    );
    let { left } = box;
    for (const child of box.children.sort(
      (first, second) => Number(second.path.total) - Number(first.path.total),
    )) {
      Object.assign(child, { left, size: (box.size * Number(child.path.total)) / whole });
      left += child.size;
    }
  }
  return boxes;
}

/** @param {Totals["flame"]} paths */
export function flameGraph(paths) {
  const boxes = boxesOf(paths);
  const canvas = make("canvas");
  let [focused] = boxes;
  canvas.style.height = `${(Math.max(...boxes.map((box) => box.depth)) + 1) * ROW}px`;

  function draw() {
    const { context, width } = prepare(canvas);
    for (const { path, depth, left, size } of boxes) {
      const [x, right] = [left, left + size].map(
        (edge) => Math.min(Math.max((edge - focused.left) / focused.size, 0), 1) * width,
      );
      if (right - x < 0.2) continue;
      context.fillStyle = colourOf(path.colour);
      context.fillRect(x, depth * ROW, Math.max(right - x - 1, 0.5), ROW - 1);
      context.fillStyle = colours.ink;
      if (right - x > 24) write(context, path.name, x, right, (depth + 0.5) * ROW);
    }
  }

  /** @param {MouseEvent} pointer */
  function boxAt(pointer) {
    const at = focused.left + shareAcross(canvas, pointer) * focused.size;
    const depth = Math.floor(pointer.offsetY / ROW);
    return boxes.find((box) => box.depth === depth && box.left <= at && at < box.left + box.size);
  }

  canvas.onpointermove = (pointer) => {
    const box = boxAt(pointer);
    canvas.style.cursor = box ? "pointer" : "";
    if (!box) return hideTip();
    const { name, total, self, count } = box.path;
    const share = percent(Number(total) / Number(boxes[0].path.total));
    showTip(
      pointer,
      make("b", {}, name),
      `${duration(total)} (${share}), self ${duration(self)}, ${counted(count, "span")}`,
    );
  };
  canvas.onpointerleave = hideTip;
  canvas.onclick = (pointer) => {
    focused = boxAt(pointer) ?? focused;
    draw();
  };
  new ResizeObserver(draw).observe(canvas);
  return canvas;
}
