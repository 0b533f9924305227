// All that the page shows. Parts change it through `update`, and hear of changes through `on`.

export const state = {
  outline: /** @type {Outline} */ (/** @type {unknown} */ (null)),
  steps: /** @type {Step[]} */ ([]),
  view: /** @type {View} */ ({ start: 0n, duration: 1n }),
  /** Keys of the items that are folded or unfolded against their default. */
  toggled: /** @type {Set<string>} */ (new Set()),
  pinned: /** @type {string[]} */ ([]),
  filter: "",
  find: "",
  isFindEverywhere: false,
  sightings: /** @type {{seen: Answers["sightings"], view: View} | null} */ (null),
  /** Shares of the whole trace at which matches start. */
  matchesAt: /** @type {number[]} */ ([]),
  query: "",
  hovered: /** @type {TraceEvent | null} */ (null),
  selected: /** @type {Details | null} */ (null),
  flows: /** @type {Flows | null} */ (null),
  area: /** @type {Area | null} */ (null),
  /** An area while it is being dragged out. */
  draft: /** @type {Area | null} */ (null),
  page: "timeline",
  /** Empty when the panel is folded. */
  panel: "",
  /** Empty to follow the system. */
  theme: "",
};

/** @typedef {keyof typeof state} Key */

/** @type {{keys: Key[], listener: () => unknown}[]} */
const listeners = [];

/** @param {Key[]} keys @param {() => unknown} listener */
export function on(keys, listener) {
  listeners.push({ keys, listener });
}

/** @param {Partial<typeof state>} changes */
export function update(changes) {
  const changed = /** @type {Key[]} */ (Object.keys(changes)).filter(
    (key) => state[key] !== changes[key],
  );
  Object.assign(state, changes);
  for (const { keys, listener } of listeners) {
    if (keys.some((key) => changed.includes(key))) listener();
  }
}
