import { get, path, send } from "../api.js";
import { h } from "../dom.js";
import { number, words } from "../format.js";
import { action, badge, card, excerpt, facts, heading, jump, olderPages, table, when, whyCard } from "../parts.js";
import { link, state } from "../state.js";

const LIMIT = 20;

export const markers = (session) => [badge(session.state), " ", session.resume_pending && badge("resume_pending")];

export default async function sessionPage() {
  const { id = "", before } = state.params;
  const [session, queue, messages, ids, why] = await Promise.all([
    get(path`sessions/${id}`),
    get("queue", { session: id, limit: LIMIT }),
    get("messages", { session: id, before, limit: LIMIT }),
    get("session-ids", { session: id, limit: LIMIT + 1 }), // this route has no pages, so it never sets `more`
    get(path`why/${id}`),
  ]);
  const reset = () => send("POST", path`sessions/${session.key}/reset`).then(() => "The session was reset.");
  const log = (label, type) => h("a", { href: link("log", { session: session.key, type }) }, label);
  return [
    heading(
      [session.key, " ", markers(session)],
      `Session · ${session.platform}, ${session.chat_type}`,
      action("Reset session", reset, { ask: "Reset this session? Its turn is stopped and its queue is cleared." }),
    ),
    card("Details", details(session)),
    card("Queue", queueTable(queue), queue.more && `The first ${LIMIT} of ${number(session.waiting)}`),
    card("Messages", [messageTable(messages), olderPages(messages)], log("Log")),
    card(
      "Starts and resets",
      idTable(ids.slice(0, LIMIT)),
      ids.length > LIMIT && log("All of them", "session.started,session.reset"),
    ),
    whyCard(why),
  ];
}

function details(session) {
  return facts({
    "Session id": session.session_id && h("code", session.session_id),
    Started: when(session.started_at),
    "Last active": when(session.active_at),
    Turns: number(session.turns),
    "Restart count": session.restart_count,
    "Resume reason": words(session.resume_reason),
    "Last reset": session.reset_reason && words(session.reset_reason) + (session.was_auto_reset ? ", automatic" : ""),
    "Held by": session.holds.join(", "),
    Mirrored: session.mirrored && "From Hermes",
  });
}

function queueTable(queue) {
  const columns = {
    Place: ({ place }) => (place ? `Overflow ${place}` : h("b", "Slot")),
    Accepted: (row) => when(row.accepted_at),
    Text: (row) => [excerpt(row.text), row.overwritten.map((text) => h("small", "Overwrote: ", excerpt(text)))],
  };
  return table(queue, columns, "Nothing is waiting: the slot and the overflow are empty.");
}

function messageTable(messages) {
  const columns = {
    Accepted: (row) => when(row.accepted_at),
    Status: (row) => [badge(row.status), row.superseded_by && h("small", "Overwritten")],
    Message: (row) => excerpt(row.text),
    Reply: (row) => [excerpt(row.reply || row.error), row.notice !== row.error && h("small", excerpt(row.notice))],
  };
  return table(messages, columns, "No messages.");
}

function idTable(ids) {
  const columns = {
    Event: (row) => jump(row.position),
    When: (row) => when(row.at),
    Change: (row) => (row.reason ? `Reset (${words(row.reason)})` : "Started"),
    "Session id": (row) => h("code", row.session_id),
  };
  return table(ids, columns, "It has not begun yet.");
}
