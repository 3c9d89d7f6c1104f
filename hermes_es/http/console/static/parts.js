// The pieces that pages are made of.

import { h, patch } from "./dom.js";
import { clip, iso, relative, stamp, words } from "./format.js";
import { adjust, here, isPast, link, refresh, state } from "./state.js";

const TOAST_MS = 6000;
const SIGNS = { good: "✓", bad: "✕", doubt: "?", warn: "!", busy: "▸", quiet: "–" };
const TONES = {
  good: ["completed", "delivered", "answered"],
  bad: ["failed", "expired", "error", "suspended", "lost"],
  doubt: ["unknown"],
  warn: ["overdue", "interrupted", "held", "resume_pending"],
  busy: ["claimed", "running", "busy", "sending", "pending", "waiting"],
};
let toastTimer;

export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "quiet";
export const sign = (name) => h("span.sign", { class: name, "aria-hidden": "true" }, SIGNS[name]);
export const badge = (status, look = tone(status)) => h("span.badge", { class: look }, sign(look), words(status));
export const muted = (...content) => h("span.muted", content);
export const empty = (...content) => h("p.empty", content);
export const when = (time) => time && h("time", { datetime: iso(time), title: relative(time) }, stamp(time));
export const ago = (time) => time && h("time", { datetime: iso(time), title: stamp(time) }, relative(time));
export const excerpt = (text) => text && h("span.text", clip(text, 400));
export const jobLink = (id, name) => h("a.name", { href: link("job", { id }) }, name);
export const runLink = (id) => h("a.mono", { href: link("run", { id }) }, id.slice(0, 8));
export const sessionLink = (key) => h("a.name", { href: link("session", { id: key }) }, key);
export const jump = (position) =>
  h("a.mono", { href: here({ at: position }), title: "Go to this instant" }, `#${position}`);
export const canWrite = () => !isPast() && !state.caller.read_only;

export function heading(title, detail, ...actions) {
  return h("div.heading", h("div", h("h1", title), detail && h("p.detail", detail)), h("div.actions", actions));
}

export function card(title, body, ...tools) {
  return h("section.card", { key: title }, h("div.card-head", h("h2", title), h("div.actions", tools)), body);
}

/** Named values. Those that are empty are left out. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** `columns` maps each title to a function of a row. On a phone each row becomes a block, with the titles in it. */
export function table(rows, columns, nothing, key = (row) => row.position) {
  if (!rows.length) return empty(nothing);
  const cells = (row) => Object.entries(columns).map(([title, cell]) => h("td", { "data-title": title }, cell(row)));
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        Object.keys(columns).map((title) => h(title ? "th" : "td", title)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) => h("tr", { key: key(row) }, cells(row))),
    ),
  );
}

export function filterBox(label) {
  const input = (event) => adjust({ q: event.target.value, page: null });
  return h("input", { type: "search", placeholder: label, "aria-label": label, value: state.params.q, on: { input } });
}

export function numberedPages(more) {
  const page = Number(state.params.page ?? 0);
  return pager(page > 0 && ["Previous", { page: page - 1 || null }], more && ["Next", { page: page + 1 }]);
}

/** For a list that is newest first. */
export function olderPages(rows, cursor = "before") {
  const older = rows.more && ["Older", { [cursor]: rows.at(-1).position }];
  return pager(state.params[cursor] && ["Newest", { [cursor]: null }], older);
}

function pager(...ways) {
  const links = ways.filter(Boolean).map(([label, to]) => h("a.button", { key: label, href: here(to) }, label));
  return links.length > 0 && h("div.pager", links);
}

/** A link to a page that changes things. */
export function writeLink(label, href, look) {
  return canWrite() ? h("a.button", { href, class: look }, label) : h("button", { disabled: true }, label);
}

/** A button that changes something. `perform` gives what to tell the user. */
export function action(label, perform, { ask, key = label, about } = {}) {
  async function click({ currentTarget: button }) {
    if (button.working || !canWrite() || (ask && !confirm(ask))) return;
    button.working = true;
    await perform().then(toast, (problem) => toast(problem.message, "bad"));
    button.working = false;
    refresh();
  }
  const name = about && `${label} ${about}`;
  return h("button", { key, type: "button", disabled: !canWrite(), "aria-label": name, on: { click } }, label);
}

export function toast(text, kind = "good") {
  const place = document.getElementById("toast");
  patch(place, h("p", sign(kind), text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(place), TOAST_MS);
}

export function whyCard(why) {
  const steps = why.steps.map((step) =>
    h("li", { key: step.position }, jump(step.position), when(step.at), h("span", step.text)),
  );
  return card("Why", [h("p.answer", why.answer), h("ol.causes", steps)]);
}
