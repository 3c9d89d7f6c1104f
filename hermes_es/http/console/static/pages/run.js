import { get, path, send } from "../api.js";
import { h } from "../dom.js";
import { iso, lasted, ms, number, SECOND, words } from "../format.js";
import { action, badge, card, empty, excerpt, facts, heading, jobLink, muted, table, when, whyCard } from "../parts.js";
import { isPast, link, state } from "../state.js";

const HALF = 100_000;

export function cancel({ id }) {
  const perform = () => send("POST", path`runs/${id}/cancel`).then(() => "The run was cancelled.");
  return action("Cancel run", perform, { ask: "Cancel this run? Its process is ended." });
}

export default async function runPage() {
  const run = await get(path`runs/${state.params.id ?? ""}`);
  const { id } = run;
  const [output, deliveries, why] = await Promise.all([
    get(path`runs/${id}/output`),
    get("deliveries", { work: id }),
    get(path`why/${id}`),
  ]);
  const length = Math.max(ms(run.finished_at ?? state.instant.time) - ms(run.claimed_at), SECOND);
  const range = { span: Math.round(length * 1.5), end: iso(ms(run.claimed_at) + length * 1.25) };
  return [
    heading(
      [`Run ${id.slice(0, 8)} `, badge(run.status)],
      ["Of the job ", jobLink(run.job_id, run.job_name)],
      !run.finished_at && cancel(run),
      h("a.button", { href: link("timeline", range) }, "Timeline"),
      h("a.button", { href: link("log", { run: id }) }, "Log"),
    ),
    card("Details", details(run)),
    whyCard(why),
    card("Output", printed(run, output), output.late_result && muted("It came after the run had ended")),
    card("Delivery", deliveryTable(deliveries)),
  ];
}

function details(run) {
  return facts({
    Slot: when(run.scheduled_for),
    Claimed: when(run.claimed_at),
    "Last sign of life": when(run.progress_at),
    Ended: when(run.finished_at),
    Took: lasted(run.duration_seconds),
    "Silent for": lasted(run.silent_seconds),
    Source: words(run.source) + (run.attempt > 1 ? `, attempt ${run.attempt}` : ""),
    Reason: words(run.reason),
    "Exit code": run.exit_code,
    Tokens: run.input_tokens !== null && `${number(run.input_tokens)} in, ${number(run.output_tokens ?? 0)} out`,
  });
}

function printed(run, { output, stderr }) {
  if (output || stderr)
    return [output && h("pre", ends(output)), stderr && [h("h3", "Standard error"), h("pre", ends(stderr))]];
  if (run.finished_at) return empty("It wrote nothing.");
  return empty(isPast() ? "Output is recorded when a run ends." : "Nothing so far.");
}

/** Megabytes of text would stall the page. */
function ends(text) {
  if (text.length <= 2 * HALF) return text;
  const note = `[${number(text.length - 2 * HALF)} characters are not shown; \`hermes-es cron output\` prints them]`;
  return `${text.slice(0, HALF)}\n\n${note}\n\n${text.slice(-HALF)}`;
}

function deliveryTable(deliveries) {
  const columns = {
    To: (row) => [row.target, h("small", row.kind)],
    Status: (row) => [badge(row.status), row.possible_duplicate && h("small", "It may have arrived twice")],
    Attempts: (row) => row.attempts,
    When: (row) => when(row.finished_at ?? row.next_attempt_at ?? row.queued_at),
    Text: (row) => [excerpt(row.text), row.error && h("small", "Error: ", excerpt(row.error))],
  };
  return table(deliveries, columns, "Nothing was queued for sending.");
}
