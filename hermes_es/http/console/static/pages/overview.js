// Is anything wrong? Then each job, with its recent runs.

import { get } from "../api.js";
import { h } from "../dom.js";
import { clip, count, number, relative, stamp, words } from "../format.js";
import {
  ago,
  badge,
  card,
  filterBox,
  jobLink,
  muted,
  numberedPages,
  sessionLink,
  sign,
  table,
  tone,
  writeLink,
} from "../parts.js";
import { link, state } from "../state.js";
import { jobActions, nextRun } from "./job.js";

const MOST_PROBLEMS = 5;

export default async function overview() {
  const { q, page } = state.params;
  const [health, trouble, jobs] = await Promise.all([
    get("status"),
    get("console/trouble"),
    get("console/jobs", { q, page }),
  ]);
  const columns = {
    Job: ({ job }) => [jobLink(job.id, job.name), h("small", job.reading)],
    "Recent runs": strip,
    Next: ({ job }) => nextRun(job),
    "": ({ job }) => h("div.actions", jobActions(job)),
  };
  const nothing = q ? "No job has that in its name." : "No jobs yet. A job runs a prompt or a command on a schedule.";
  return [
    verdict(health, trouble),
    card(
      "Jobs",
      [table(jobs.rows, columns, nothing, ({ job }) => job.position), numberedPages(jobs.more)],
      filterBox("Filter jobs"),
      writeLink("New job", link("edit"), "primary"),
    ),
  ];
}

function verdict(health, { unknown, failed, suspended, undelivered }) {
  const total = health.problems.length + unknown.total + failed.total + suspended.total + undelivered.total;
  const problems = { total: health.problems.length, rows: health.problems.slice(0, MOST_PROBLEMS) };
  const scheduler = !health.ticking ? "Not ticking" : health.paused ? "Paused" : "Ticking";
  const next = health.next_run_at && `next slot ${relative(health.next_run_at)}`;
  return h(
    "section.card.verdict",
    h(
      "div.headline",
      sign(total ? "warn" : "good"),
      h(
        "div",
        h("h1", total ? `${count(total, "thing")} ${total === 1 ? "needs" : "need"} attention` : "Nothing is wrong"),
        h(
          "p.detail",
          [count(health.jobs, "active job"), `${number(health.running)} running`, next].filter(Boolean).join(" · "),
        ),
      ),
    ),
    h(
      "dl.gauges",
      gauge("Scheduler", scheduler, scheduler !== "Ticking" && "warn"),
      tally("Overdue jobs", health.overdue.length, "warn"),
      tally("Unknown runs, 24 h", unknown.total, "doubt"),
      tally("Failed runs, 24 h", failed.total, "bad"),
      tally("Suspended sessions", suspended.total, "bad"),
      tally("Undelivered", undelivered.total, "bad"),
    ),
    h(
      "ul.troubles",
      some(problems, (text) => item(text, badge("scheduler", "warn"), text)),
      some(unknown, runItem, link("log", { type: "run.unknown" })),
      some(failed, runItem, link("log", { type: "run.failed" })),
      some(suspended, sessionItem, link("log", { type: "session.suspended" })),
      some(
        undelivered,
        deliveryItem,
        link("log", { type: "delivery.failed,delivery.expired,delivery.deferred,delivery.held" }),
      ),
    ),
  );
}

const gauge = (name, text, alarm) =>
  h("div", { class: alarm || null }, h("dt", name), h("dd", text, alarm && sign(alarm)));
const tally = (name, total, alarm) => gauge(name, number(total), total > 0 && alarm);

function some({ total, rows }, render, href) {
  const rest = total - rows.length;
  return [
    rows.map(render),
    rest > 0 && h("li", h("span"), h(href ? "a" : "span", { href }, `And ${number(rest)} more`)),
  ];
}

const item = (key, label, text, time) => h("li", { key }, label, h("span", text), muted(ago(time)));

function runItem(run) {
  const name = h("a.name", { href: link("run", { id: run.id }) }, run.job_name);
  return item(
    run.id,
    badge(run.status),
    [name, muted(" ", clip((run.error ?? words(run.reason)).replace("\n", ": "), 160))],
    run.finished_at,
  );
}

function sessionItem(session) {
  return item(session.key, badge("suspended"), [
    sessionLink(session.key),
    muted(" its next message starts a new session"),
  ]);
}

function deliveryItem({ id, kind, status, target, error, queued_at }) {
  const label = badge("undelivered", "bad");
  const name = h("a.name", { href: link("log", { why: id }) }, `${kind} for ${target}`);
  return item(id, label, [name, muted(` ${status}`, error && `: ${clip(error, 160)}`)], queued_at);
}

/** The newest is on the right. The keyboard skips them: the job's page lists the same runs. */
function strip({ runs }) {
  const cell = ({ id, status, claimed_at }) => {
    const title = `${status}, ${stamp(claimed_at)}`;
    const attributes = {
      key: id,
      class: tone(status),
      href: link("run", { id }),
      title,
      "aria-label": title,
      tabindex: -1,
    };
    return h("a", attributes, status !== "completed" && sign(tone(status)));
  };
  return runs.length ? h("div.strip", runs.toReversed().map(cell)) : muted("None yet");
}
