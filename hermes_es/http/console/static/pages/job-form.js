// Creating or editing a job. Only the fields that were changed are sent, so the rest of a job stays as it is.

import { get, path, send } from "../api.js";
import { h } from "../dom.js";
import { relative, sentence, stamp } from "../format.js";
import { canWrite, heading, muted, toast } from "../parts.js";
import { link, refresh, state } from "../state.js";
import { CATCH_UP, OVERLAP } from "./job.js";

const BLANK = { catch_up: "once", overlap: "skip" };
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
    h(
      "label",
      h("input", { type: "radio", name: "kind", value, checked: value === (job.command ? "command" : "prompt") }),
      label,
    );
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
  const submit = (event) => save(event, job);
  return [
    heading(id ? `Edit ${job.name}` : "New job"),
    h("form.card.editor", { "data-job": id, on: { submit } }, h("fieldset", { disabled: !canWrite() }, fields)),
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
    return [h("p.answer", { role: "status" }, sentence(found.reading)), h("ol.upcoming", times)];
  } catch (problem) {
    if (problem.status !== 400) throw problem;
    return h("p.problem", { role: "status" }, sentence(problem.message));
  }
}

async function save(event, job) {
  event.preventDefault();
  const form = event.target;
  if (form.working) return;
  const { kind, ...values } = Object.fromEntries(new FormData(form));
  Object.assign(values, kind === "command" ? { prompt: "", skills: "", script: "" } : { command: "" });
  const changed = Object.entries(values).filter(([name, value]) => value !== asText(job[name]));
  const body = Object.fromEntries(changed.map(([name, value]) => [name, value || null]));
  form.working = true;
  try {
    let { id } = job;
    if (!id) id = (await send("POST", "jobs", body)).job.id;
    else if (changed.length) await send("PATCH", path`jobs/${id}`, body);
    toast(`${values.name} is saved.`);
    location.hash = link("job", { id });
  } catch (problem) {
    Object.assign(form, { working: false, problem: sentence(problem.message) });
    refresh();
  }
}
