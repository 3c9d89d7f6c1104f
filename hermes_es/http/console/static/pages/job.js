import { get, path, send } from "../api.js";
import { h } from "../dom.js";
import { clip, lasted, number, stamp, words } from "../format.js";
import {
  action,
  ago,
  badge,
  card,
  excerpt,
  facts,
  heading,
  jump,
  muted,
  olderPages,
  runLink,
  table,
  tone,
  when,
  whyCard,
  writeLink,
} from "../parts.js";
import { link, state } from "../state.js";
import { cancel } from "./run.js";

export const CATCH_UP = { once: "Run the newest", skip: "Skip if late", all: "Run all" };
export const OVERLAP = { skip: "Skip the slot", queue: "Run it afterwards", allow: "Run both at once" };
const LIMIT = 20;
const isGone = (status) => ["removed", "forgotten"].includes(status);

export function nextRun(job) {
  if (job.overdue) return [badge("overdue"), h("small", "due ", ago(job.next_run_at))];
  if (job.state !== "scheduled") return badge(job.state);
  return job.next_run_at ? [ago(job.next_run_at), h("small", stamp(job.next_run_at))] : muted("On request");
}

export function jobActions({ id, name, state: status }) {
  const post = (label, verb, told, key) =>
    action(label, () => send("POST", path`jobs/${id}/${verb}`).then(() => `${name} ${told}.`), { key, about: name });
  return [
    !isGone(status) && post("Run now", "run", "was started"),
    status === "scheduled" && post("Pause", "pause", "is paused", "switch"),
    ["paused", "error"].includes(status) && post("Resume", "resume", "is resumed", "switch"),
  ];
}

export default async function jobPage() {
  const { id = "", before, skips: skipsBefore } = state.params;
  const [job, runs, skips, why] = await Promise.all([
    get(path`schedule/${id}`),
    get("runs", { job: id, before, limit: LIMIT }),
    get("skips", { job: id, before: skipsBefore, limit: LIMIT }),
    get(path`why/${id}`),
  ]);
  const remove = () => send("DELETE", path`jobs/${job.id}`).then(() => `${job.name} was removed.`);
  return [
    heading(
      job.name,
      `Job · ${job.reading}`,
      jobActions(job),
      !isGone(job.state) && [
        writeLink("Edit", link("edit", { id: job.id })),
        action("Remove", remove, { ask: `Remove ${job.name}? Its history stays.` }),
      ],
    ),
    card("Definition", definition(job)),
    card("Runs", [runTable(runs), olderPages(runs)], h("a", { href: link("log", { job: job.id }) }, "Log")),
    skips.length > 0 && card("Skipped slots", [skipTable(skips), olderPages(skips, "skips")]),
    whyCard(why),
  ];
}

function definition(job) {
  return [
    facts({
      Next: nextRun(job),
      Schedule: [h("code", job.schedule), h("small", job.tz)],
      "Delivers to": job.deliver.join(", "),
      "Missed slots": CATCH_UP[job.catch_up],
      "If it is still running": OVERLAP[job.overlap],
      Retries: job.retries || null,
      Repeat: job.repeat && `${job.fired} of ${job.repeat}`,
      Skills: job.skills.join(", "),
      Script: job.script,
      Id: job.id !== job.name && h("code", job.id),
    }),
    (job.command || job.prompt) && h("pre", clip(job.command ? `$ ${job.command}` : job.prompt, 10_000)),
  ];
}

function runTable(runs) {
  const columns = {
    Run: (run) => runLink(run.id),
    Status: (run) => badge(run.status),
    Claimed: (run) => when(run.claimed_at),
    Took: (run) => lasted(run.duration_seconds),
    Source: (run) => words(run.source),
    Delivery: (run) => (tone(run.delivery) === "bad" ? h("b.problem", run.delivery) : run.delivery),
    "": (run) => (run.finished_at ? excerpt(run.error) : cancel(run)),
  };
  return table(runs, columns, "It has not run yet.");
}

function skipTable(skips) {
  return table(skips, {
    Event: (skip) => jump(skip.position),
    Reason: (skip) => words(skip.reason),
    Slots: (skip) => number(skip.count),
    From: (skip) => when(skip.first),
    To: (skip) => when(skip.last),
  });
}
