import { get, path } from "../api.js";
import { h } from "../dom.js";
import { clip, sentence } from "../format.js";
import { heading, jump, olderPages, table, when, whyCard } from "../parts.js";
import { link, state } from "../state.js";

const FILTERS = { type: "run.failed", job: "name or id", run: "id", session: "key", actor: "cli, serve" };
const LIMIT = 50;
const SHOWN = 5000;

function submit(event) {
  event.preventDefault();
  location.hash = link("log", Object.fromEntries(new FormData(event.target)));
}

export default async function logPage() {
  const { before, why } = state.params;
  const filters = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, state.params[name]]));
  const box = ([name, placeholder]) =>
    h("label", h("span", sentence(name)), h("input", { type: "search", name, placeholder, value: filters[name] }));
  return [
    heading("Log", "Every event, newest first. Its number leads to that instant."),
    why && whyCard(await get(path`why/${why}`)),
    h(
      "section.card",
      h("form.filters", { on: { submit } }, Object.entries(FILTERS).map(box), h("button", "Filter")),
      await events({ ...filters, before }),
    ),
  ];
}

function subject({ subject, stream }) {
  const page = subject.match(/^(run|session) /)?.[1];
  return h(page ? "a.name" : "b", { href: page && link(page, { id: stream }) }, sentence(subject));
}

async function events(filters) {
  const columns = {
    Event: (event) => jump(event.position),
    When: (event) => when(event.at),
    Type: (event) => h("code", event.type),
    "What happened": (event) =>
      h(
        "details",
        h("summary", subject(event), ` ${event.summary}`),
        h("pre", clip(JSON.stringify(event.data, null, 2), SHOWN)),
      ),
    Actor: (event) => event.actor,
  };
  try {
    const rows = await get("events", { ...filters, newest_first: true, limit: LIMIT, clip: SHOWN });
    return [table(rows, columns, "No event matches."), olderPages(rows)];
  } catch (problem) {
    if (![400, 404].includes(problem.status)) throw problem;
    return h("p.empty.problem", { role: "alert" }, problem.message);
  }
}
