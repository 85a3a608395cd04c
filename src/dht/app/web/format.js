// Numbers and times, as every screen writes them.
const NONE = "–";

export const count = (number) => number?.toLocaleString("en") ?? NONE;
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const figure = (number) => number?.toLocaleString("en", { maximumSignificantDigits: 3 }) ?? NONE;

/** Only all is 100%, and only none is 0%. */
export function percent(share, digits = 1) {
  if (share == null) return NONE;
  const [text, step] = [(100 * share).toFixed(digits), 10 ** -digits];
  if (share < 1 && Number(text) === 100) return `>${(100 - step).toFixed(digits)}%`;
  return share > 0 && Number(text) === 0 ? `<${step.toFixed(digits)}%` : `${text}%`;
}

const times = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** In the browser's time zone. Today's date is left out. */
export function when(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? times.format(date) : `${dates.format(date)}, ${times.format(date)}`;
}

export const fileName = (path) => path?.split(/[\\/]/).pop();
export const shortHash = (hash) => hash?.slice(0, 8) ?? NONE;
