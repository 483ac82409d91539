// Numbers, times and errors as people read them.

/** @param {number} amount @param {string} one @param {string} many */
export function count(amount, one, many = `${one}s`) {
  return `${amount.toLocaleString("en")} ${amount === 1 ? one : many}`;
}

/** @param {number} value */
export function rounded(value) {
  return value.toLocaleString("en", value < 10 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${rounded(ms)} ms`;
  if (ms < 120_000) return `${rounded(ms / 1000)} s`;
  if (ms < 7_200_000) return `${rounded(ms / 60_000)} min`;
  return ms < 172_800_000 ? `${rounded(ms / 3_600_000)} h` : `${rounded(ms / 86_400_000)} days`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return count(bytes, "byte");
  return bytes < 2 ** 20 ? `${rounded(bytes / 1024)} KiB` : `${rounded(bytes / 2 ** 20)} MiB`;
}

/** @param {number | string} time */
export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time).getTime()) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : `${count(Math.floor(minutes / 1440), "day")} ago`;
}

const MINUTES = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const SECONDS = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const DATES = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** @param {number} time */
export const minuteOf = (time) => MINUTES.format(time);
/** @param {number} time */
export const secondOf = (time) => SECONDS.format(time);
/** @param {number | string} time */
export const dateOf = (time) => DATES.format(new Date(time));

/** The end of an id, since time-ordered ids begin alike. @param {string} id */
export const shortId = (id) => (id.length > 12 ? id.slice(-8) : id);

/** @param {string} text @param {number} most */
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** Only a plain first word is changed, and not a URL or a field's name. @param {string} text */
export const capitalised = (text) => text.replace(/^[a-z](?=[a-z']*( |$))/, (letter) => letter.toUpperCase());

/** @param {unknown} error */
export const reasonOf = (error) => capitalised(error instanceof Error ? error.message : String(error));
