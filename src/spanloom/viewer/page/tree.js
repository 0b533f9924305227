// Tracks as a tree: host or rank, process, then threads and counters.

const MOST_OPEN_COUNTERS = 4;

/** @param {Partial<Item> & Pick<Item, "key" | "kind" | "label">} given @returns {Item} */
function item(given) {
  return {
    chip: "",
    note: "",
    level: 0,
    tracks: [],
    children: [],
    foldsByDefault: false,
    ...given,
  };
}

/** @param {Track} track */
export function machineName(track) {
  return [track.host, track.rank !== null && `rank ${track.rank}`].filter(Boolean).join(" · ");
}

/** @param {Track} track */
function processName(track) {
  return (
    track.process || (/^\d+$/.test(track.pid) ? `Process ${track.pid}` : track.pid || "Process")
  );
}

/** @param {Track} track */
function threadName(track) {
  return (
    track.thread || (/^-?\d+$/.test(track.tid) ? `Thread ${track.tid}` : track.tid || "Thread")
  );
}

/** @param {Track} track */
export function describe(track) {
  return [threadName(track), track.labels, processName(track), machineName(track)]
    .filter(Boolean)
    .join(" · ");
}

/** @param {string} name @param {string} id */
function unlessNamed(name, id) {
  return name.includes(id) ? "" : id;
}

/** @param {Track[]} tracks in the order to show them @returns {Item[]} */
export function treeOf(tracks) {
  const root = item({ key: "", kind: "group", label: "", level: -1 });
  const hasMachines = new Set(tracks.map(machineName)).size > 1;
  /** @type {Map<string, Item>} */
  const groups = new Map();

  /** @param {Item} parent @param {Item} child */
  const add = (parent, child) => {
    child.level = parent.level + 1;
    parent.children.push(child);
    return child;
  };
  /** @param {Item} parent @param {string} key @param {string} label */
  const group = (parent, key, label, chip = "", note = "") => {
    const found = groups.get(key) ?? add(parent, item({ key, kind: "group", label, chip, note }));
    groups.set(key, found);
    return found;
  };

  for (const track of tracks) {
    const machine = machineName(track);
    const above = hasMachines ? group(root, `m${machine}`, machine || "No rank") : root;
    // A device's number can equal a pid.
    const key = `${track.kind === "device" ? "d" : "p"}${track.pid}${hasMachines ? `@${machine}` : ""}`;
    const name = processName(track);
    const note = track.kind === "device" ? "" : unlessNamed(name, track.pid);
    // Each item's counters are a group of their own.
    const process =
      track.kind === "counters"
        ? group(above, `g${track.id}`, name, track.thread ?? "", note)
        : group(above, key, name, track.labels ?? "", note);
    if (track.spans || track.marks) {
      const label = threadName(track);
      const note = track.kind === "thread" ? unlessNamed(label, track.tid) : "";
      add(process, item({ key: `t${track.id}`, kind: "track", label, note, tracks: [track] }));
    }
    for (const counter of track.counters) {
      const key = `c${track.id}:${counter.name}:${counter.unit}`;
      add(
        process,
        item({
          key,
          kind: "counter",
          label: counter.name,
          note: counter.unit,
          tracks: [track],
          counter,
        }),
      );
    }
  }
  const hasSpans = tracks.some((track) => track.spans);
  for (const each of groups.values()) {
    const isAllCounters = each.children.every((child) => child.kind === "counter");
    each.foldsByDefault = hasSpans && isAllCounters && each.children.length > MOST_OPEN_COUNTERS;
  }
  return root.children;
}

/**
 * The items in which each word is in their own name or a group's above them. A comma means "or".
 * Each group gets the tracks that are left in it.
 * @param {Item[]} items @param {string} filter @returns {Item[]}
 */
export function filtered(items, filter, above = "") {
  const choices = filter
    .toLowerCase()
    .split(",")
    .map((words) => words.split(" ").filter(Boolean))
    .filter((words) => words.length);
  return items.flatMap((each) => {
    const text = `${above} ${each.chip} ${each.label} ${each.note}`.toLowerCase();
    if (each.kind !== "group") {
      return !choices.length || choices.some((words) => words.every((word) => text.includes(word)))
        ? [each]
        : [];
    }
    const children = filtered(each.children, filter, text);
    const tracks = [...new Set(children.flatMap((child) => child.tracks))];
    const foldsByDefault = each.foldsByDefault && !choices.length;
    return children.length ? [{ ...each, children, tracks, foldsByDefault }] : [];
  });
}

/** @param {Item[]} items @returns {Item[]} */
export function flattened(items) {
  return items.flatMap((each) => [each, ...flattened(each.children)]);
}
