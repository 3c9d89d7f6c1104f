// The timeline's range and controls. Without `end` in the URL, the range follows the instant.

import { get } from "../api.js";
import { h } from "../dom.js";
import { DAY, duration, HOUR, iso, MINUTE, ms, SECOND, stamp } from "../format.js";
import { axis, lanes, legend } from "../lanes.js";
import { filterBox, heading, numberedPages } from "../parts.js";
import { adjust, state } from "../state.js";

const SPANS = { Month: 30 * DAY, Week: 7 * DAY, Day: DAY, Hour: HOUR, Minute: MINUTE, Second: SECOND };
const AHEAD = 0.04;
const DRAG_PIXELS = 6;
let dragged = false;
const bounded = (span) => Math.round(Math.min(Math.max(span, SPANS.Second), SPANS.Month));

function range() {
  const span = bounded(Number(state.params.span) || DAY);
  const end = Math.max(ms(state.params.end) || Math.round(ms(state.instant.time) + span * AHEAD), span + 1);
  return { start: end - span, end, span };
}

/** `pivot` is the share of the width that stays put. */
function zoom(wanted, pivot) {
  const [{ start, span }, next] = [range(), bounded(wanted)];
  if (pivot === undefined && !state.params.end) return adjust({ span: next });
  pivot ??= 0.5;
  adjust({ span: next, end: iso(start + span * pivot + next * (1 - pivot)) });
}

const pan = (by) => adjust({ end: iso(range().end + by * range().span) });

function shareOf(event) {
  const { left, width } = document.querySelector(".overlay").getBoundingClientRect();
  return Math.min(Math.max((event.clientX - left) / width, 0), 1);
}

function wheel(event) {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(range().span * 2 ** Math.max(Math.min(event.deltaY / 100, 1), -1), shareOf(event));
}

/** A drag zooms to what it covers, and a click on the axis sets the instant. */
function pointerdown(down) {
  dragged = false;
  if (down.button || !down.target.closest(".rail")) return;
  const { start, end, span } = range();
  const over = new AbortController();
  const covered = (event) => [shareOf(down), shareOf(event)].sort((a, b) => a - b);
  const select = ([from, to]) => {
    document.body.style.setProperty("--from", from);
    document.body.style.setProperty("--to", to);
  };
  function finish(up) {
    const [from, to] = covered(up);
    over.abort();
    select([0, 0]);
    if (up.type !== "pointerup") return;
    dragged = Math.abs(up.clientX - down.clientX) > DRAG_PIXELS;
    if (dragged) adjust({ span: bounded((to - from) * span), end: iso(start + to * span) });
    else if (down.target.closest(".axis"))
      adjust({ end: iso(end), at: start + to * span < ms(state.instant.now) ? iso(start + to * span) : null });
  }
  addEventListener("pointermove", (event) => select(covered(event)), over);
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, finish, over);
}

/** A drag that ends on a bar does not open it. A click by keyboard has no `detail`. */
const click = (event) => !(dragged && event.detail);

export default async function timelinePage() {
  const { q, page } = state.params;
  const view = range();
  const found = await get("console/timeline", { start: iso(view.start), end: iso(view.end), q, page });
  const preset = ([label, span]) =>
    h("button", { "aria-pressed": String(span === view.span), on: { click: () => zoom(span) } }, label);
  const tool = (label, glyph, click) => h("button.icon", { "aria-label": label, title: label, on: { click } }, glyph);
  return [
    heading(
      "Timeline",
      `${stamp(view.start)} to ${stamp(view.end)} · ${duration(view.span)}`,
      filterBox("Filter lanes"),
    ),
    h(
      "section.card",
      h(
        "div.card-head",
        h("div.group.spans", Object.entries(SPANS).map(preset)),
        h(
          "div.actions",
          state.params.end && h("button", { on: { click: () => adjust({ end: null }) } }, "Follow the instant"),
          h(
            "div.group",
            tool("Earlier", "←", () => pan(-0.5)),
            tool("Later", "→", () => pan(0.5)),
          ),
          h(
            "div.group",
            tool("Zoom out", "−", () => zoom(range().span * 2)),
            tool("Zoom in", "+", () => zoom(range().span / 2)),
          ),
        ),
      ),
      h("div.chart", { on: { pointerdown, click, wheel, dragstart: () => false } }, axis(view), lanes(found, view)),
      numberedPages(found.more),
      legend(),
    ),
  ];
}
