// The frame: it draws the page that the URL names, and draws it again whenever something may have changed.

import { beginReads, finishSignIn, get, Problem } from "./api.js";
import { h, patch } from "./dom.js";
import { shownZone } from "./format.js";
import job from "./pages/job.js";
import edit from "./pages/job-form.js";
import log from "./pages/log.js";
import overview from "./pages/overview.js";
import run from "./pages/run.js";
import session from "./pages/session.js";
import sessions from "./pages/sessions.js";
import signIn from "./pages/sign-in.js";
import timeline from "./pages/timeline.js";
import { clampPosition, pastBanner, placeThumb, scrubber, step } from "./scrubber.js";
import { here, isPast, link, readAddress, state } from "./state.js";

const PAGES = new Map(Object.entries({ "": overview, timeline, sessions, log, job, edit, run, session }));
const TABS = { "": "Overview", timeline: "Timeline", sessions: "Sessions", log: "Log" };
const LOOK_MS = 1000;
const STALE_MS = 2500; // health, silence and a run's output change without an event
const SILENT_MS = 10_000; // a frozen service accepts a request, so only the wait shows it
const REST = 4; // a page that is costly to answer rests this many times as long, to spare the service
const subjectOfPage = () => `${state.page} ${state.params.id}`;
const [top, main, footer] = ["top", "page", "scrubber"].map((id) => document.getElementById(id));
const refused = finishSignIn();
const drawn = { subject: null, head: null, at: 0, took: 0 };
let busy = false;
let wanted = false;
let offline = false;
let reads;

/** One drawing at a time, however fast the scrubber moves. The last is of the latest state. */
async function update(asked) {
  wanted ||= asked;
  if (busy) return;
  busy = true;
  try {
    do {
      const forced = wanted;
      wanted = false;
      if (forced) main.ariaBusy = "true";
      await draw(forced);
    } while (wanted);
    if (state.instant) placeThumb();
  } finally {
    busy = false;
    main.ariaBusy = null;
  }
}

async function draw(forced) {
  const [subject, began] = [subjectOfPage(), Date.now()];
  if (!forced && began - drawn.at < REST * drawn.took) return;
  reads = beginReads();
  const silence = setTimeout(warnOfSilence, SILENT_MS);
  try {
    state.caller ??= await get("whoami", { at: null });
    await clampPosition();
    state.instant = await get("console/instant");
    if (!forced && !offline && state.instant.head === drawn.head && Date.now() - drawn.at < STALE_MS) return;
    const [content, controls] = await Promise.all([(PAGES.get(state.page) ?? nowhere)().catch(explained), scrubber()]);
    if (reads.signal.aborted) return;
    offline = false;
    patch(footer, controls);
    show(subject, content);
    drawn.took = Date.now() - began;
  } catch (problem) {
    if (!(problem instanceof Problem)) throw problem;
    if (reads.signal.aborted) return;
    offline = [0, 503].includes(problem.status);
    if (problem.status === 401) {
      state.caller = state.instant = null;
      patch(footer);
      show("sign-in", signIn(refused));
    } else if (!offline) show(subject, explained(problem));
  } finally {
    clearTimeout(silence);
  }
  patch(top, header());
}

function warnOfSilence() {
  offline = true;
  patch(top, header());
}

function show(subject, content) {
  patch(main, h("div.page", { key: subject }, content));
  document.body.classList.toggle("in-past", isPast());
  document.title = `${main.querySelector("h1")?.textContent ?? "Console"} · hermes-es`;
  if (drawn.subject && drawn.subject !== subject) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  Object.assign(drawn, { subject, head: state.instant?.head, at: Date.now() });
}

async function nowhere() {
  throw new Problem(404, "the console has no such page");
}

/** A refusal takes the page's place. Anything else is for the frame. */
function explained(problem) {
  if (!problem.status || [401, 503].includes(problem.status)) throw problem;
  const title = problem.status !== 404 ? "This cannot be shown" : isPast() ? "Not here at this instant" : "Not found";
  const [label, href] = isPast() ? ["Show the present", here({ at: null })] : ["Go to the overview", link("")];
  return h("div.notice", h("h1", title), h("p", problem.message), h("a.button", { href }, label));
}

function header() {
  const { instant, caller } = state;
  const tab = ([page, label]) => h("a", { href: link(page), "aria-current": page === state.page && "page" }, label);
  return [
    h(
      "div.masthead",
      h("span.brand", h("img", { src: "/console/icon.svg", alt: "" }), "hermes-es"),
      instant && h("nav", Object.entries(TABS).map(tab)),
      h(
        "span.labels",
        instant?.simulated &&
          h(
            "span.label",
            { title: "All of this is made up. No command is run and nothing is sent." },
            "Simulated data",
          ),
        caller?.read_only && h("span.label", "Read-only token"),
        instant && h("span.zone", shownZone(instant.tz)),
      ),
    ),
    offline &&
      h(
        "p.banner.offline",
        { role: "alert" },
        h("strong", "The service does not answer."),
        " This page may be out of date. Trying again…",
      ),
    instant && isPast() && pastBanner(),
  ];
}

function navigate() {
  readAddress();
  reads?.abort();
  update(true);
}

/** An outdated drawing is given up here and not at once, or nothing would be drawn while the slider moves. */
function look() {
  if (wanted) reads.abort();
  else if (!document.hidden && (offline || (state.instant && !isPast()))) update(false);
}

addEventListener("hashchange", navigate);
addEventListener("refresh", () => update(true));
addEventListener("keydown", ({ key, target, metaKey }) => {
  const typing = target.matches("input:not([type=range]), textarea, select");
  if (state.instant && !typing && !metaKey && (key === "[" || key === "]")) step(key === "[" ? -1 : 1);
});
setInterval(look, LOOK_MS);
navigate();
