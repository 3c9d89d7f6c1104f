// Times and words. Times are in the service's zone, so that everyone who opens a link reads the same.

import { state } from "./state.js";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit" };
export const DATE = { weekday: "short", day: "numeric", month: "short" };
const UNITS = [
  [DAY, "d"],
  [HOUR, "h"],
  [MINUTE, "m"],
  [SECOND, "s"],
];
const formats = new Map();

export const ms = (time) => new Date(time).getTime();
export const iso = (time) => new Date(time).toISOString();
export const words = (code) => code?.replaceAll("_", " ");
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** UTC stands in for a zone that the service knows and the browser does not, such as `localtime`. */
export function shownZone(timeZone) {
  try {
    new Intl.DateTimeFormat("en", { timeZone });
    return timeZone;
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return "UTC";
  }
}

export function clock(time, parts, zone = state.instant.tz, locale = "en-GB") {
  const key = JSON.stringify([parts, zone, locale]);
  if (!formats.has(key)) {
    formats.set(key, new Intl.DateTimeFormat(locale, { ...parts, timeZone: shownZone(zone), hourCycle: "h23" }));
  }
  return formats.get(key).format(new Date(time)).replaceAll(",", "");
}

/** `Sat 2 Jan 05:02:00`, with the year unless it is this one. */
export function stamp(time, zone) {
  const year = { year: "numeric" };
  return clock(time, { ...DATE, ...(clock(time, year) === clock(state.instant.now, year) ? {} : year), ...TIME }, zone);
}

/** How far the zone's clocks are ahead of UTC. */
export function offset(time) {
  const local = clock(time, { year: "numeric", month: "2-digit", day: "2-digit", ...TIME }, undefined, "sv");
  return ms(`${local.replace(" ", "T")}Z`) - Math.floor(time / SECOND) * SECOND;
}

/** The two largest units: `2h 5m`. */
export function duration(length) {
  const first = UNITS.findIndex(([unit]) => length >= unit);
  if (first < 0) return `${Math.max(Math.round(length), 0)}ms`;
  const [[unit, name], [part, partName] = []] = UNITS.slice(first);
  const rest = Math.floor((length % unit) / part);
  return `${Math.floor(length / unit)}${name}${rest ? ` ${rest}${partName}` : ""}`;
}

export const lasted = (seconds) => seconds !== null && duration(seconds * SECOND);

/** Relative to the instant that is being shown. */
export function relative(time) {
  const ahead = ms(time) - ms(state.instant.time);
  if (Math.abs(ahead) < SECOND) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}
