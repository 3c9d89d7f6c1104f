// The bar that sets the instant for every page, and shows what the event at that instant changed.

import { get } from "./api.js";
import { h } from "./dom.js";
import { clip, duration, iso, ms, number, sentence, shownZone, stamp, words } from "./format.js";
import { muted, toast } from "./parts.js";
import { adjust, isPast, state } from "./state.js";

const NOTCHES = 1000;
const MOST_CHANGES = 8;
const typedPosition = () => (/^\d+$/.test(state.params.at ?? "") ? Number(state.params.at) : null);

/** A position inside a command shows its own event, though the pages stop only after whole commands. */
const position = () => typedPosition() ?? state.instant.position;

/** An address may name a position that the log has not reached. It becomes the last one. */
export async function clampPosition() {
  if (typedPosition() <= (state.instant?.head ?? 0)) return;
  const { head } = await get("console/instant", { at: null });
  if (typedPosition() > head) adjust({ at: String(head) });
}

export function step(by) {
  if (by > 0 && !isPast()) return;
  const next = Math.max(position() + by, 0);
  adjust({ at: next > state.instant.head ? null : String(next) });
}

/** Where a time lies between the first event and now, from 0 to 1. */
function share(time) {
  const { first_at, now } = state.instant;
  return (ms(time) - ms(first_at ?? now)) / (ms(now) - ms(first_at ?? now) || 1);
}

export function placeThumb() {
  const slider = document.getElementById("slider");
  if (slider && !slider.matches(":active")) slider.value = isPast() ? share(state.instant.time) * NOTCHES : NOTCHES;
}

function slide({ target }) {
  const { first_at, now } = state.instant;
  const part = target.value / NOTCHES;
  adjust({ at: part < 1 ? iso(ms(first_at ?? now) + part * (ms(now) - ms(first_at ?? now))) : null });
}

/** `2h ago` is made absolute, or a link would show something else tomorrow. */
async function goTo(event) {
  event.preventDefault();
  const at = event.target.elements.to.value.trim().replace(/^#/, "");
  try {
    const found = await get("console/instant", { at }, null); // it is no part of a drawing, so it outlives one
    adjust({ at: /^(now)?$/i.test(at) ? null : /^\d+$/.test(at) ? at : found.time });
    event.target.reset();
  } catch (problem) {
    toast(problem.message, "bad");
  }
}

export async function scrubber() {
  const { time, head, crashes } = state.instant;
  const [at, past] = [position(), isPast()];
  const stepper = (label, by, glyph) =>
    h(
      "button.icon",
      { "aria-label": label, title: `${label} (${by < 0 ? "[" : "]"})`, on: { click: () => step(by) } },
      glyph,
    );
  const slider = { id: "slider", type: "range", max: NOTCHES, "aria-label": "Instant", "aria-valuetext": stamp(time) };
  return [
    past && at > 0 && changes(await get(`steps/${at}`, { at: null })),
    h(
      "div.controls",
      h("div.reading", h("strong", stamp(time)), muted(`Event ${number(at)} of ${number(head)}`)),
      h("div.group", stepper("Previous event", -1, "‹"), stepper("Next event", 1, "›")),
      h(
        "div.track",
        h(
          "div.notches",
          crashes.map((crash) =>
            h("i", { title: `Crash, ${stamp(crash)}`, style: { left: `${share(crash) * 100}%` } }),
          ),
        ),
        h("input", { ...slider, on: { input: slide } }),
      ),
      h(
        "form.goto",
        { on: { submit: goTo } },
        h("input", { name: "to", placeholder: "Go to: 2h ago", "aria-label": "Go to a time or position" }),
      ),
      h(
        "button.live",
        { class: past ? "primary" : "on", on: { click: () => adjust({ at: null }) } },
        past ? "Back to now" : "Live",
      ),
    ),
  ];
}

export function pastBanner() {
  const { time, now, tz } = state.instant;
  return h(
    "p.banner.past",
    h("strong", "The past, read-only."),
    ` As it was on ${stamp(time)} ${shownZone(tz)}, ${duration(ms(now) - ms(time))} ago.`,
  );
}

function changes({ event, changes }) {
  const shown = changes.slice(0, MOST_CHANGES);
  return h(
    "details.step",
    { open: innerWidth > 720 },
    h("summary", h("code", event.type), ` ${sentence(event.subject)} ${event.summary}`),
    h(
      "div.changes",
      shown.map(({ subject, change, fields }) =>
        h(
          "div.change",
          h("b", subject),
          h(
            "div",
            Object.entries(fields).map((pair) => field(change, ...pair)),
          ),
        ),
      ),
      changes.length > shown.length && muted(`And ${changes.length - shown.length} more rows.`),
      event.position > state.instant.position &&
        muted("More events of the same command follow. The page changes with its last."),
    ),
  );
}

function field(change, name, [before, after]) {
  return h(
    "span.field",
    muted(words(name)),
    change === "changed" && [h("del", value(before)), "→"],
    h("ins", value(after)),
  );
}

function value(given) {
  if (typeof given !== "string") return given === null ? "none" : clip(JSON.stringify(given), 60);
  if (/^\d{4}-\d\d-\d\dT[\d:.]+Z$/.test(given) && ms(given)) return stamp(given);
  return /^[\da-f]{24,}$/.test(given) ? given.slice(0, 8) : clip(given, 60) || "none";
}
