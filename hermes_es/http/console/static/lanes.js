// Drawing the timeline. Everything is placed by percentages, so it fits any width without being measured.

import { h } from "./dom.js";
import {
  clock,
  count,
  DATE,
  DAY,
  duration,
  HOUR,
  iso,
  MINUTE,
  ms,
  number,
  offset,
  SECOND,
  stamp,
  TIME,
  words,
} from "./format.js";
import { jobLink, sessionLink, sign, tone } from "./parts.js";
import { here, isPast, link, state } from "./state.js";

const STEPS = [
  ...[0.2, 0.5, 1, 2, 5, 10, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 5].map((n) => n * DAY),
];
const MOST_TICKS = 8;
const WIDE = 0.09; // the share of the width from which a bar has room for its length
const SEVERITY = ["good", "quiet", "busy", "warn", "bad", "doubt"];

const share = (time, { start, span }) => Math.min(Math.max((ms(time) - start) / span, 0), 1);
const at = (time, view) => ({ left: `${share(time, view) * 100}%` });
const across = (from, to, view) => ({ ...at(from, view), width: `${(share(to, view) - share(from, view)) * 100}%` });
const within = (time, { start, end }) => ms(time) >= start && ms(time) <= end;
const row = (key, label, content, kind) =>
  h("div.lane", { key, class: kind }, h("div.lane-name", label), h("div.rail", content));
const alarm = (name) => SEVERITY.indexOf(name) > 2 && sign(name);

/** Round times on the zone's clocks, each with its label. */
function ticks(view) {
  const step = STEPS.find((length) => view.span / length <= MOST_TICKS);
  const first = Math.ceil((view.start + offset(view.start)) / step) * step;
  const locals = Array.from({ length: MOST_TICKS + 1 }, (_, index) => first + index * step);
  const fine =
    step < SECOND ? { ...TIME, fractionalSecondDigits: 1 } : step < MINUTE ? TIME : { ...TIME, second: undefined };
  return locals
    .map((local) => [local - offset(local - offset(view.start)), clock(local, local % DAY ? fine : DATE, "UTC")])
    .filter(([time]) => within(time, view));
}

export function axis(view) {
  const labels = ticks(view).filter(([time]) => share(time, view) > 0.03 && share(time, view) < 0.97);
  return row(
    "axis",
    null,
    labels.map(([time, label]) => h("span", { style: at(time, view) }, label)),
    "axis",
  );
}

export function lanes({ service, jobs, sessions, cells }, view) {
  const { time } = state.instant;
  const crashes = service.bars.filter((life) => life.status === "lost" && within(life.end, view));
  const draw = (lane, label, kind) =>
    row(
      `${kind.noun} ${lane.id}`,
      label,
      [
        summary(lane, kind, cells, view),
        lane.bars.map((one) => bar(one, kind, view)),
        lane.marks.map((one) => mark(one, kind, view)),
      ],
      kind.noun,
    );
  const group = (title, rows, nothing) => [
    h("h2", { key: title }, title),
    rows.length ? rows : h("p.none", { key: title }, nothing),
  ];
  const runs = { noun: "run", href: ({ id }) => link("run", { id }) };
  const turns = (lane) => ({ noun: "turn", href: () => link("session", { id: lane.id }) });
  return [
    h(
      "div.overlay",
      ticks(view).map(([tick]) => h("i.grid", { style: at(tick, view) })),
      crashes.map((life) => h("i.crash", { style: at(life.end, view) })),
      ms(time) < view.end &&
        h("i.future", { style: across(time, view.end, view) }, within(time, view) && h("b", isPast() ? "then" : "now")),
      h("i.selection"),
    ),
    draw(service, "Service", { noun: "start", href: ({ id }) => link("log", { type: "node", why: id }) }),
    group(
      "Jobs",
      jobs.map((lane) => draw(lane, jobLink(lane.id, lane.name), runs)),
      "No jobs to show.",
    ),
    group(
      "Sessions",
      sessions.map((lane) => draw(lane, shortened(lane.id), turns(lane))),
      "No turns to show in this range.",
    ),
  ];
}

function shortened(key) {
  return Object.assign(sessionLink(key), { title: key, textContent: key.replace(/^agent:main:/, "") });
}

/** The keyboard stops only at bars that stand out. The lane's own page lists them all. */
function bar(one, { noun, href }, view) {
  const end = one.end ?? state.instant.time;
  const [length, look] = [duration(ms(end) - ms(one.start)), tone(one.status)];
  const wide = share(end, view) - share(one.start, view) > WIDE;
  const outcome = one.status === "lost" ? "crashed" : one.status + (one.reason ? ` (${words(one.reason)})` : "");
  const title = `${noun === "start" ? "Service" : noun} ${outcome}: ${length} from ${stamp(one.start)}`;
  const visible = { start: Math.max(ms(one.start), view.start) };
  visible.span = Math.min(ms(end), view.end) - visible.start || 1;
  return h(
    "a.bar",
    {
      key: one.id,
      class: within(one.start, view) ? look : `${look} begun`,
      href: href(one),
      title,
      "aria-label": title,
      tabindex: !wide && !alarm(look) && -1,
      style: across(one.start, end, view),
    },
    one.silences.map(([from, to]) =>
      h("i.silence", { title: `Silent from ${stamp(from)} to ${stamp(to)}`, style: across(from, to, visible) }),
    ),
    one.stamps.map((time) => h("i.stamp", { style: at(time, visible) })),
    wide && noun !== "start" && h("span.length", length),
    alarm(look),
  );
}

/** A lane too dense for bars: each cell is as tall as its count, has the look of its worst, and zooms in. */
function summary(lane, { noun }, parts, view) {
  const width = view.span / parts;
  const cells = [...Map.groupBy(lane.cells, (cell) => cell.index)];
  const total = (kinds) => kinds.reduce((sum, kind) => sum + kind.count, 0);
  const tallest = Math.max(...cells.map(([, kinds]) => total(kinds)));
  const drawn = cells.map(([index, kinds]) => {
    const [from, to] = [view.start + index * width, view.start + (index + 1) * width];
    const look = SEVERITY[Math.max(...kinds.map(({ status }) => SEVERITY.indexOf(tone(status))))];
    const until = Math.max(...kinds.map((kind) => ms(kind.until)));
    const title = `${kinds.map((kind) => `${number(kind.count)} ${kind.status}`).join(", ")} from ${stamp(from)}`;
    const style = { ...across(from, to, view), "--share": total(kinds) / tallest };
    const href = here({ span: Math.round(width * 2), end: iso(to + width / 2) });
    return [
      until > to + width && h("i.tail", { style: across(from, until, view) }),
      h(
        "a.cell",
        { key: index, class: look, href, title, "aria-label": title, tabindex: !alarm(look) && -1, style },
        alarm(look),
      ),
    ];
  });
  return cells.length > 0 && [drawn, h("span.total", `${count(total(lane.cells), noun)}, grouped`)];
}

function mark({ reason, first, last, count: n }, { noun }, view) {
  const what = noun === "run" ? `${count(n, "slot")} skipped` : count(n, "reset");
  const title = `${what} (${words(reason)}), ${stamp(first)}${last === first ? "" : ` to ${stamp(last)}`}`;
  return h("i.mark", {
    class: noun === "run" ? "skip" : "reset",
    role: "img",
    title,
    "aria-label": title,
    style: across(first, last, view),
  });
}

export function legend() {
  const keys = {
    completed: h("i.bar.good"),
    running: h("i.bar.busy"),
    "failed, crashed": sign("bad"),
    unknown: sign("doubt"),
    interrupted: sign("warn"),
    "progress stamps": h(
      "i.bar.good",
      [25, 50, 75].map((left) => h("i.stamp", { style: { left: `${left}%` } })),
    ),
    silence: h("i.bar.good", h("i.silence", { style: { width: "100%" } })),
    "skipped slot": h("i.mark.skip"),
    reset: h("i.mark.reset"),
  };
  const hint = h("span.hint", "Drag to zoom. Click the axis to go to that instant.");
  return h(
    "div.legend",
    Object.entries(keys).map(([label, key]) => h("span", key, label)),
    hint,
  );
}
