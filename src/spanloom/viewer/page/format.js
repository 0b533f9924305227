/** @type {[bigint, string][]} */
const UNITS = [
  [1_000_000_000n, "s"],
  [1_000_000n, "ms"],
  [1000n, "µs"],
  [1n, "ns"],
];
const grouped = new Intl.NumberFormat("en-US");
const rounded = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });

/** @param {bigint} ns */
function unitOf(ns) {
  return UNITS.find(([size]) => ns >= size || -ns >= size) ?? /** @type {const} */ ([1n, "ns"]);
}

/** To four digits. @param {bigint | string} time */
export function duration(time) {
  const [size, unit] = unitOf(BigInt(time));
  return `${rounded.format(Number(time) / Number(size))} ${unit}`;
}

/** To the nanosecond. @param {bigint | string} time */
export function exact(time) {
  const ns = BigInt(time);
  const [size, unit] = unitOf(ns);
  const amount = ns < 0n ? -ns : ns;
  const digits = String(size + (amount % size))
    .slice(1)
    .replace(/(000)+$/, "");
  const fraction = digits && `.${digits.replace(/(\d{3})(?=\d)/g, "$1\u202f")}`;
  return `${ns < 0n ? "−" : ""}${grouped.format(amount / size)}${fraction} ${unit}`;
}

/** @param {number | string} amount */
export function count(amount) {
  return grouped.format(BigInt(amount));
}

/** @param {number} amount @param {string} noun */
export function counted(amount, noun) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function number(value) {
  if (Math.abs(value) >= 1e15 || (value && Math.abs(value) < 1e-6)) return value.toExponential(3);
  return (Math.abs(value) >= 1e4 ? grouped : rounded).format(
    Math.abs(value) >= 1e4 ? Math.round(value) : value,
  );
}

/** @param {number} value @param {string} unit */
export function brief(value, unit) {
  const power = Math.floor(Math.log10(Math.abs(value)) / 3);
  const prefix = /^(B|W|J|Hz)\b/.test(unit) && "kMGTP"[power - 1];
  return prefix
    ? `${number(value / 1000 ** power)} ${prefix}${unit}`
    : `${number(value)} ${unit}`.trim();
}

/** @param {number} share */
export function percent(share) {
  return `${(100 * (share || 0)).toFixed(1)}%`;
}
