// Elements are built from nodes and text alone, so nothing in a trace is ever read as markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 */
export function make(tag, properties = {}, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), ...children);
}

/** @template {Element} Parent @param {Parent} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return parent;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** @param {string} text */
export function faint(text) {
  return make("p", { className: "faint" }, text);
}

/** @param {Child} content @param {() => void} onclick */
export function link(content, onclick) {
  return make("button", { type: "button", className: "link", onclick }, content);
}

/** @param {Child[]} cells @param {(() => void) | null} follow */
export function tableRow(cells, follow) {
  const row = make("tr", {}, ...cells);
  if (follow) {
    Object.assign(row, { className: "linked", tabIndex: 0, onclick: follow });
    row.onkeydown = (event) => void (event.key === "Enter" && follow());
  }
  return row;
}

/** @param {Child[]} headings @param {Child[]} rows */
export function table(headings, rows) {
  return make(
    "table",
    {},
    make("thead", {}, make("tr", {}, ...headings)),
    make("tbody", {}, ...rows),
  );
}

/** Wires a row of tabs, and returns a function that marks one as current. */
export function tabs(/** @type {string} */ id, /** @type {(value: string) => void} */ choose) {
  const buttons = [...byId(id).querySelectorAll("button")];
  for (const button of buttons) button.onclick = () => choose(button.value);
  return (/** @type {string} */ current) => {
    for (const button of buttons) {
      button.ariaCurrent = String(button.value === current);
      byId(button.value).hidden = button.value !== current;
    }
  };
}

/**
 * Calls `move` until the pointer that went down comes up, and then `end`.
 * @param {PointerEvent} down
 * @param {(event: PointerEvent) => void} move
 * @param {(event: PointerEvent) => void} [end]
 */
export function drag(down, move, end) {
  const target = /** @type {HTMLElement} */ (down.currentTarget);
  const dragging = new AbortController();
  const options = { signal: dragging.signal };
  target.setPointerCapture(down.pointerId);
  target.addEventListener(
    "pointermove",
    (event) => event.pointerId === down.pointerId && move(event),
    options,
  );
  for (const kind of /** @type {const} */ (["pointerup", "pointercancel"])) {
    const finish = (/** @type {PointerEvent} */ event) => {
      if (event.pointerId !== down.pointerId) return;
      dragging.abort();
      end?.(event);
    };
    target.addEventListener(kind, finish, options);
  }
}

/** @param {{clientX: number, clientY: number}} at @param {Child[]} lines */
export function showTip(at, ...lines) {
  const tip = fill(byId("tip"), ...lines.map((line) => line && make("div", {}, line)));
  tip.hidden = !tip.firstChild;
  const x = Math.min(at.clientX + 14, innerWidth - tip.offsetWidth - 4);
  const isLow = at.clientY + tip.offsetHeight + 22 > innerHeight;
  tip.style.translate = `${x}px ${at.clientY + (isLow ? -tip.offsetHeight - 8 : 18)}px`;
}

export function hideTip() {
  byId("tip").hidden = true;
}
