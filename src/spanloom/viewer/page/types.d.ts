// What the server sends. Times are text, since a JSON number would lose their last digits.

interface Counter {
  series: string;
  name: string;
  unit: string;
  low: number;
  high: number;
}

interface Track {
  id: number;
  host: string | null;
  rank: number | null;
  process: string | null;
  thread: string | null;
  pid: string;
  tid: string;
  kind: string;
  labels: string | null;
  spans: number;
  depths: number;
  marks: number;
  counters: Counter[];
}

interface Notice {
  kind: string;
  count: number;
  message: string;
}

interface Gap extends Notice {
  track: number | null;
  start: string;
  end: string;
}

interface Outline {
  name: string;
  path: string;
  generation: number;
  is_live: boolean;
  first: string;
  origin: string;
  start: string;
  end: string;
  activity: number[][];
  tracks: Track[];
  gaps: Gap[];
  notices: Notice[];
}

/** A span, or a mark, whose depth is -1. */
interface TraceEvent {
  id: string;
  track: number;
  depth: number;
  start: string;
  duration: string;
  self: string | null;
  unfinished: boolean;
  name: string;
  colour: number;
}

interface Details {
  event: TraceEvent;
  span_id: string | null;
  name: string;
  category: string;
  correlation: string | null;
  args: [string, string][];
  parents: TraceEvent[];
  child: TraceEvent | null;
  previous: TraceEvent | null;
  next: TraceEvent | null;
}

interface FlowEnd {
  track: number;
  time: string;
  event: TraceEvent | null;
}

interface Flows {
  flows: { name: string; from: FlowEnd; to: FlowEnd }[];
  is_cut: boolean;
}

interface Step {
  id: string;
  name: string;
  start: string;
  duration: string | null;
}

interface Total {
  name: string;
  whole_name: string;
  colour: number;
  count: number;
  total: string;
  self: string;
}

interface Totals {
  spans: number;
  name_count: number;
  names: Total[];
  flame: (Total & { parent: number })[];
  is_flame_whole: boolean;
}

/** Fields of the page's URL. */
type Link = Record<string, string>;

interface SectionRow {
  label: string;
  hint: string;
  values: number[];
  colour: number | null;
  link: Link | null;
  cells: (string | null)[];
}

interface Section {
  title: string;
  chart: "bars" | "columns" | "table" | "findings" | "strips" | "heat";
  note: string;
  label: string;
  series: string[];
  /** A key, a heading, and whether it holds text. */
  columns: [string, string, boolean][];
  rows: SectionRow[];
}

interface SqlResult {
  columns: string[];
  are_numbers: boolean[];
  rows: (string | null)[][];
  is_cut: boolean;
}

/** An event's id, its time, and its place among those at that time. */
type Match = [string, string, string];

interface Answers {
  progress: { label: string; done: number; total: number | null };
  outline: Outline;
  pick: TraceEvent | null;
  sample: { time: string; value: string } | null;
  details: Details | null;
  flows: Flows;
  search: Match[];
  /** `whole` has the shares of the whole trace at which matches start. */
  count: { total: number; before: number; whole: number[] };
  /** Tracks, with the shares of the view at which matches start. */
  sightings: [number, number[]][];
  totals: Totals;
  steps: Step[];
  /** `coming` has the titles of what is still being worked out, in its order. */
  summary: { figures: [string, string][]; sections: Section[]; coming: string[]; failure?: string };
  summary_so_far: Answers["summary"] | null;
  sql: SqlResult;
}

// What the page keeps.

interface View {
  start: bigint;
  duration: bigint;
}

interface Area {
  start: bigint;
  end: bigint;
  /** Null for all that the filter shows. */
  tracks: number[] | null;
}

/** A heading on the left, and what is drawn beside it. */
interface Item {
  key: string;
  kind: "group" | "track" | "counter";
  label: string;
  chip: string;
  note: string;
  level: number;
  tracks: Track[];
  counter?: Counter;
  children: Item[];
  foldsByDefault: boolean;
}

interface Placed {
  item: Item;
  top: number;
  height: number;
  isFolded: boolean;
  isPinned: boolean;
}

/** One row of pixels. `top` is on the canvas. */
interface Lane {
  key: string;
  placed: Placed;
  depth: number;
  top: number;
  height: number;
}

/** First pixel, end, name, and 1 if unfinished. */
type Label = [number, number, number, number];

interface Strip {
  y: number;
  height: number;
  bytes: Uint8Array;
  labels: Label[];
}

interface Frame {
  view: View;
  width: number;
  /** What else it depends on. */
  stamp: string;
  image: OffscreenCanvas;
  strips: Map<string, Strip>;
  names: Record<number, string>;
}
