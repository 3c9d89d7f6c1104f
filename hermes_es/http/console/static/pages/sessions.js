import { get } from "../api.js";
import { number } from "../format.js";
import { ago, card, filterBox, heading, numberedPages, sessionLink, table } from "../parts.js";
import { state } from "../state.js";
import { markers } from "./session.js";

export default async function sessionsPage() {
  const { q, page } = state.params;
  const { rows, more } = await get("console/sessions", { q, page });
  const columns = {
    Key: (session) => sessionLink(session.key),
    State: markers,
    "Last active": (session) => ago(session.active_at),
    Turns: (session) => number(session.turns),
    Waiting: (session) => number(session.waiting),
    Restarts: (session) => session.restart_count,
  };
  const nothing = q
    ? "No session has that in its key."
    : "No sessions yet. One begins with the first message of a chat.";
  return [
    heading("Sessions", "One for each conversation with the agent"),
    card("Newest first", [table(rows, columns, nothing), numberedPages(more)], filterBox("Filter sessions")),
  ];
}
