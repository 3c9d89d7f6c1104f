// Creating or editing a job. Only the fields that were changed are sent, so the rest of a job stays as it is.

import { get, path, send } from "../api.js";
import { h } from "../dom.js";
import { relative, sentence, shownZone, stamp } from "../format.js";
import { canWrite, heading, muted, toast } from "../parts.js";
import { link, refresh, state } from "../state.js";
import { CATCH_UP, OVERLAP } from "./job.js";

const BLANK = { catch_up: "once", overlap: "skip" };
const WORK = { prompt: ["prompt", "skills", "script"], command: ["command"] };
const kindOf = (job) => (job.command ? "command" : "prompt");
const asText = (value) => (Array.isArray(value) ? value.join(", ") : String(value ?? ""));

export default async function jobForm() {
  const { id = "" } = state.params;
  const job = id ? await get(path`schedule/${id}`) : BLANK;
  const form = document.querySelector(`form[data-job="${CSS.escape(id)}"]`);
  const typed = (name) => form?.elements[name].value ?? job[name];
  const field = (label, name, attributes = {}, hint = "") =>
    labelled(label, h("input", { name, value: asText(job[name]), autocomplete: "off", ...attributes }), hint);
  const area = (label, name, hint) =>
    h("div", { class: `for-${name}` }, labelled(label, h("textarea", { name, rows: 4 }, job[name]), hint));
  const choice = (label, name, options) =>
    labelled(
      label,
      h(
        "select",
        { name },
        Object.entries(options).map(([value, text]) => h("option", { value, selected: value === job[name] }, text)),
      ),
    );
  const kind = (value, label) =>
    h("label", h("input", { type: "radio", name: "kind", value, checked: value === kindOf(job) }), label);
  const [live, seconds] = [{ on: { input: refresh } }, { type: "number", min: 0, step: "any" }];
  const fields = [
    field("Name", "name", { required: true }),
    h(
      "div.pair",
      field("Schedule", "schedule", { ...live, required: true }, "every 2h · weekdays at 9am · 0 3 * * 1 · in 30m"),
      field("Time zone", "tz", { ...live, placeholder: state.instant.tz }),
    ),
    h("aside.card", h("h2", "Next runs"), await preview(job, typed("schedule"), typed("tz"))),
    h(
      "div.kinds",
      { role: "radiogroup", "aria-label": "What it does" },
      kind("prompt", "Ask the agent"),
      kind("command", "Run in a shell"),
    ),
    area("Prompt", "prompt"),
    area("Command", "command", "It runs as the service's user."),
    field("Deliver to", "deliver", {}, "Such as telegram:1234. Left empty, the output is only kept."),
    h(
      "details",
      h("summary", "More options"),
      h(
        "div.pair",
        choice("Missed slots", "catch_up", CATCH_UP),
        choice("If it is still running", "overlap", OVERLAP),
        field("Retries", "retries", { type: "number", min: 0 }),
        field("Stop after this many runs", "repeat", { type: "number", min: 1 }),
        field("Idle timeout, seconds", "idle_timeout", seconds),
        field("Longest run, seconds", "max_runtime", seconds),
        field("Send alerts to", "failure_deliver"),
        field("Working folder", "workdir"),
        h("div.for-prompt", field("Skills", "skills")),
        h("div.for-prompt", field("Script", "script")),
      ),
    ),
    form?.problem && h("p.problem", { role: "alert" }, form.problem),
    h(
      "div.actions",
      h("button.primary", id ? "Save" : "Create job"),
      h("a.button", { href: id ? link("job", { id }) : link("") }, "Cancel"),
    ),
  ];
  const on = { input: (event) => remember(event, job), submit: (event) => save(event, job) };
  return [
    heading(id ? `Edit ${job.name}` : "New job"),
    h("form.card.editor", { "data-job": id, on }, h("fieldset", { disabled: !canWrite() }, fields)),
  ];
}

const labelled = (label, control, hint) =>
  h("div.control", h("label", h("span", label), control), hint && h("small", hint));

async function preview(job, schedule, tz) {
  if (!schedule?.trim()) return muted("Type a schedule to see when it fires.");
  try {
    const kept = schedule === job.schedule && tz === job.tz; // then an interval keeps its phase
    const found = kept
      ? { ...job, times: await get("upcoming", { job: job.id }) }
      : await get("preview", { schedule, tz, at: null });
    const times = found.times.map((time) => h("li", stamp(time, found.tz), muted(relative(time))));
    const shown = shownZone(found.tz);
    return [
      h("p.answer", { role: "status" }, sentence(found.reading)),
      h("ol.upcoming", times),
      shown !== found.tz && muted(`These are in ${shown}, as the browser does not know the zone ${found.tz}.`),
    ];
  } catch (problem) {
    if (problem.status !== 400) throw problem;
    return h("p.problem", { role: "status" }, problem.message);
  }
}

/** A field stops following the job once it is typed in. So a change is judged against what it showed until then. */
function remember({ currentTarget: form, target: { name } }, job) {
  form.baseline ??= {};
  form.baseline[name] ??= name === "kind" ? kindOf(job) : asText(job[name]);
}

function edits(form, job) {
  const values = Object.fromEntries(new FormData(form));
  const changed = Object.keys(form.baseline ?? {}).filter((name) => values[name] !== form.baseline[name]);
  const hidden = WORK[values.kind === "command" ? "prompt" : "command"];
  const given = changed.filter((name) => name !== "kind" && !hidden.includes(name));
  const cleared = changed.includes("kind") ? hidden.filter((name) => asText(job[name])) : [];
  return Object.fromEntries([
    ...given.map((name) => [name, values[name] || null]),
    ...cleared.map((name) => [name, null]),
  ]);
}

/** A form stays in the document until the next page is drawn. */
const isOpen = (form) => form.isConnected && state.page === "edit" && (state.params.id ?? "") === form.dataset.job;

async function save(event, job) {
  event.preventDefault();
  const form = event.target;
  if (form.working) return;
  const [body, name] = [edits(form, job), form.elements.name.value];
  form.working = true;
  try {
    let { id } = job;
    if (!id) id = (await send("POST", "jobs", body)).job.id;
    else if (Object.keys(body).length) await send("PATCH", path`jobs/${id}`, body);
    toast(`${name} is saved.`);
    if (isOpen(form)) location.hash = link("job", { id });
    else form.working = false;
  } catch (problem) {
    Object.assign(form, { working: false, problem: problem.message });
    if (isOpen(form)) refresh();
    else toast(`Saving ${name}: ${problem.message}`, "bad");
  }
}
