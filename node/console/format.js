// Numbers, sizes and times for people.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/** @param {number} value */
export const number = (value) => Math.round(value).toLocaleString("en");

/** @param {number} value */
export const compact = (value) =>
  value.toLocaleString("en", {
    notation: "compact",
    maximumSignificantDigits: value < 100 ? 2 : 3,
  });

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} code Such as `queue_missing`. */
export const words = (code) => code.replaceAll("_", " ");

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), UNITS.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${UNITS[power]}`;
}

/** The size as {@link readSize} reads it back exactly. @param {number} bytes */
export const exactSize = (bytes) => (readSize(size(bytes)) === bytes ? size(bytes) : `${bytes} B`);

/** As on the command line, `MB` is a million bytes and `MiB` 2^20. @param {string} text */
export function readSize(text) {
  const [, amount, prefix = "", binary] =
    /^([\d.]+) *(?:([kmgt])(i?))?b?$/i.exec(text.trim()) ?? [];
  const power = prefix ? "kmgt".indexOf(prefix.toLowerCase()) + 1 : 0;
  const bytes = Math.round(Number(amount) * (binary ? 1024 : 1000) ** power);
  if (!Number.isSafeInteger(bytes)) throw new Error(`"${text}" is not a size; write 500 MiB.`);
  return bytes;
}

/** @param {number} length In seconds. */
export function duration(length) {
  const seconds = Math.max(0, Math.round(length));
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours >= 24) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/** @param {string} moment */
export const localTime = (moment) =>
  new Date(moment).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
