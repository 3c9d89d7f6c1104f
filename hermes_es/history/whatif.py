"""Recorded history, decided again under other settings by the same pure functions. It writes nothing.

After a stream's first different verdict its recorded events would not have happened, so the replay leaves it there.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from hermes_es.domain import run as run_rules
from hermes_es.domain import turns as turn_rules
from hermes_es.domain.errors import Invalid, validated
from hermes_es.domain.liveness import Evidence, Patience
from hermes_es.domain.machine import Event, Record, Value
from hermes_es.domain.run import RUN, Run, RunClaimed, RunFailed, RunProgressed, RunUnknown
from hermes_es.domain.session import (
    MessageAccepted,
    Session,
    SessionReset,
    SessionResumePending,
    SessionSuspended,
    SessionTouched,
    TurnEnd,
    TurnFailed,
    TurnInterrupted,
    TurnProgressed,
)
from hermes_es.domain.times import Moment, micros, show_duration, utc
from hermes_es.history import search
from hermes_es.history.lines import counted
from hermes_es.history.reports import MACHINE_VIEW, Names
from hermes_es.settings import Settings
from hermes_es.store.reader import Reader
from hermes_es.store.rebuild import Progress
from projections.ledger import RUNS
from projections.queue import TURNS, Turn
from projections.schedule import JOBS
from projections.sessions import SESSIONS
from projections.view import View

_TIMEOUTS = {
    "liveness.floor_seconds": "floor",
    "liveness.inactivity_seconds": "inactivity",
    "liveness.script_seconds": "script",
}
_CHANGEABLE = (*_TIMEOUTS, "session_reset", "timezone", "recovery.max_restarts")
_ALIVE = Evidence.model_construct(owner="alive")
_UNWATCHED = ("worker", "hermes")


class Divergence(Value):
    stream: str
    subject: str
    position: int
    """The recorded event at which the difference shows."""
    at: datetime
    """When the other verdict would have fallen."""
    recorded: str
    would_be: str
    because: str


class WhatIf(Value):
    events: int
    """How many were decided again."""
    divergences: list[Divergence]
    truncated: bool


class _Verdict(NamedTuple):
    at: int
    recorded: str
    would_be: str
    because: str


class _Runs(NamedTuple):
    recorded: Run
    other: Run
    """With the other bound; and under the age rule, without its stamps."""
    idle: tuple[float, float]
    """The watchdog's limit then, and the other one."""


def whatif(
    db: Reader,
    found: search.Search,
    changes: Mapping[str, object],
    rule: str,
    limit: int | None,
    progress: Progress | None,
) -> WhatIf:
    if rule not in ("silence", "age"):
        raise Invalid("rule: it must be silence or age")
    replay, events = _Replay(db.at(found.after), db, changes, rule == "age"), 0
    found = found._replace(topics=[kind.topic for view in (JOBS, RUNS, SESSIONS) for kind in view.events])
    for page in search.without_text(db, found):
        for record in page:
            replay.feed(record)
        events += len(page)
        if progress:
            progress(page[-1].position, found.until)
        if limit is not None and len(replay.divergences) > limit:
            break
    else:
        replay.finish()
    shown = replay.divergences[:limit]
    return WhatIf(events=events, divergences=shown, truncated=len(shown) < len(replay.divergences))


def _changed(settings: Settings, changes: Mapping[str, object]) -> Settings:
    values = settings.model_dump(include={name.partition(".")[0] for name in _CHANGEABLE})
    for name, value in changes.items():
        if name not in _CHANGEABLE and not name.startswith("session_reset."):
            known = ", ".join(_CHANGEABLE).replace("session_reset", "session_reset.*")
            raise Invalid(f"{name[:80]!r} is not a setting that whatif can change; those are {known}")
        *tables, key = name.split(".")
        table = values
        for part in tables:
            if not isinstance(table := table.setdefault(part, {}), dict):
                raise Invalid(f"{name[:80]}: {part} is not a table")
        table[key] = value
    return validated(Settings, values)


class _Replay:
    def __init__(self, start: Reader, end: Reader, changes: Mapping[str, object], by_age: bool) -> None:
        self.divergences: list[Divergence] = []
        self._start, self._end, self._by_age, self._names = start, end, by_age, Names(end)
        self._settings = _changed(end.settings, changes)
        changed = changes if changes or by_age else _CHANGEABLE  # asked nothing else, it tries the present settings
        self._timeouts = {
            field: getattr(self._settings.liveness, name.partition(".")[2])
            for name, field in _TIMEOUTS.items()
            if name in changed
        }
        self._resets = any(name.startswith(("session_reset", "timezone")) for name in changed)
        self._restarts = "recovery.max_restarts" in changed
        self._states: dict[str, Any] = {}
        self._runs: dict[str, _Runs] = {}
        self._turns: dict[str, Turn] = {}
        self._before_reset: dict[str, tuple[Session, str]] = {}
        """Sessions as they were when the policy reset them, until their next message shows whether that mattered."""
        self._before_restart: dict[str, Session] = {}
        self._diverged: set[str] = set()

    def feed(self, record: Record) -> None:
        view, stream = MACHINE_VIEW[type(record.event)], record.stream
        if stream in self._diverged:
            return
        if view is RUNS:
            self._note(RUNS, stream, record.position, self._run(record))
            return
        state = self._state(view, stream)
        if view is SESSIONS:
            verdict = self._turn(state, record) or self._reset(state, record) or self._restart(state, record)
            self._note(SESSIONS, stream, record.position, verdict)
        self._states[stream] = view.fold(state, record)

    def finish(self) -> None:
        """Judge what is still open at the end, as a sweep would."""
        end = self._end
        for stream, runs in self._runs.items():
            self._note(RUNS, stream, runs.recorded.changed, self._judge_run(runs, _ALIVE, end.moment))
        for stream, state in self._states.items():
            if isinstance(state, Session) and not state.mirrored:
                self._note(SESSIONS, stream, state.changed, self._judge_reset(state, end.now))

    def _state(self, view: View[Any], id: str) -> Any:
        return self._states.get(id) or self._start.get(view, id) or view.row(id)

    def _note(self, view: View[Any], stream: str, position: int, verdict: _Verdict | None) -> None:
        if verdict and stream not in self._diverged:
            self._diverged.add(stream)
            place = {"stream": stream, "subject": self._names.of(view, stream), "position": position}
            self.divergences.append(validated(Divergence, {**place, **verdict._asdict(), "at": utc(verdict.at)}))

    def _run(self, record: Record) -> _Verdict | None:
        event, stream = record.event, record.stream
        if isinstance(event, RunClaimed) and event.patience and event.source != "hermes":
            run, other = RUN.evolve(Run(stream), record), self._patience(event, event.patience)
            self._runs[stream] = _Runs(run, run._replace(bound=other.bound), (_idle(event.patience), _idle(other)))
            return None
        if (runs := self._runs.pop(stream, None)) is None:
            return None
        moment, evidence = _moment(record), event.evidence if isinstance(event, RunUnknown) else _ALIVE
        if evidence is None or evidence.gone:  # no setting would have saved it, and nobody knows when it died
            return None
        verdict = self._judge_run(runs, evidence, moment, event)
        recorded = RUN.evolve(runs.recorded, record)
        if recorded.ended is None:
            ignored = self._by_age and isinstance(event, RunProgressed)
            self._runs[stream] = _Runs(recorded, runs.other if ignored else RUN.evolve(runs.other, record), runs.idle)
        return verdict

    def _patience(self, claim: RunClaimed, patience: Patience) -> Patience:
        """A job's own idle timeout stands whatever the settings say."""
        own = self._state(JOBS, claim.job).policy.idle_timeout is not None
        applying = [field for field, value in patience if value is not None and (field == "floor" or not own)]
        return patience.model_copy(update={field: self._timeouts[field] for field in self._timeouts.keys() & applying})

    def _judge_run(self, runs: _Runs, evidence: Evidence, now: Moment, event: Event | None = None) -> _Verdict | None:
        run, other, idle = runs
        heard = run.progress_at or run.claimed_at
        if run.status == "running" and run.source not in _UNWATCHED:
            since = max(heard, run.started_at or 0)
            timed_out = isinstance(event, RunFailed) and event.reason == "idle_timeout"
            if change := self._watchdog(idle, since, run.silence(now) - (since - heard), timed_out):
                return change._replace(recorded=self._outcome(run))
        was, would = (bool(run_rules.judge(each, evidence, now)) for each in (run, other))
        if would and not was:
            bound = other.bound or 0
            because = f"{'its age' if self._by_age else 'its silence'} passes the bound of {show_duration(bound)}"
            return _Verdict(
                (other.progress_at or other.claimed_at) + bound, self._outcome(run), "unknown (owner_wedged)", because
            )
        if isinstance(event, RunUnknown) and not would:
            return _Verdict(now.at, self._outcome(run), "still running", _within(run.silence(now), other.bound))
        return None

    def _outcome(self, run: Run) -> str:
        run = self._end.need(RUNS, run.id)
        took = show_duration((run.finished_at or self._end.now) - run.claimed_at)
        return f"{run.status}{f' ({run.reason})' * bool(run.reason)} after {took}"

    def _watchdog(self, limits: tuple[float, float], since: int, silence: int, timed_out: bool) -> _Verdict | None:
        """The log knows of activity only by its stamps, so only a gap that must have been idle counts."""
        (old, new), liveness = limits, self._settings.liveness
        if timed_out and old and (not new or new > old):
            because = f"it was stopped after {show_duration(micros(old))} idle, which the other timeout allows"
            return _Verdict(since + silence, "failed (idle_timeout)", "still running", because)
        certain = micros(max(new, liveness.stamp_seconds) + liveness.look_seconds)
        if not timed_out and new and (not old or new < old) and silence > certain:
            because = f"it was silent for {show_duration(silence)}, past the timeout of {show_duration(micros(new))}"
            return _Verdict(since + micros(new), "", "failed (idle_timeout)", because)
        return None

    def _turn(self, session: Session, record: Record) -> _Verdict | None:
        event, turn = record.event, self._turns.get(record.stream)
        if type(event) not in TURNS.events or not self._timeouts:
            return None
        if event.topic == "turn.started":
            self._turns[record.stream] = TURNS.fold(Turn(event.__dict__["turn"]), record)
        if turn is None or session.status != "busy" or not isinstance(event, TurnProgressed | TurnEnd):
            return None
        self._turns[record.stream] = TURNS.fold(turn, record)
        reason = event.reason if isinstance(event, TurnFailed) else None
        silence = (isinstance(event, TurnFailed) and event.silence) or turn.silence(_moment(record))
        heard, liveness = turn.progress_at or turn.started_at, self._settings.liveness
        recorded = f"turn {turn.id[:8]} {self._end.need(TURNS, turn.id).status}"
        limits = (self._end.settings.liveness.inactivity_seconds, liveness.inactivity_seconds)
        if change := self._watchdog(limits, heard, silence, reason == "idle_timeout"):
            return change._replace(recorded=recorded)
        bound = liveness.patience().bound
        was, would = (bool(turn_rules.judge(session, silence, each)) for each in (turn.bound, bound))
        if would and not was:
            because = f"its silence passes the bound of {show_duration(bound or 0)}"
            return _Verdict(heard + (bound or 0), recorded, "failed (owner_wedged)", because)
        if reason == "owner_wedged" and not would:
            return _Verdict(record.at, recorded, "still running", _within(silence, bound))
        return None

    def _reset(self, session: Session, record: Record) -> _Verdict | None:
        """What counts is whether the next message finds a new session, and not which sweep made it."""
        event = record.event
        if isinstance(event, SessionReset):
            self._before_reset.pop(session.id, None)
            if event.reason in ("idle", "daily") and event.policy:
                self._before_reset[session.id] = (session, event.reason)
        elif isinstance(event, SessionTouched) or (isinstance(event, MessageAccepted) and event.kind != "command"):
            return self._judge_reset(session, record.at)
        return None

    def _judge_reset(self, session: Session, now: int) -> _Verdict | None:
        session, recorded = self._before_reset.pop(session.id, (session, None))
        if not self._resets or session.active_at is None or session.status != "idle":
            return None
        policy = self._settings.session_reset.policy(session.platform, session.chat_type)
        trigger = turn_rules.reset_trigger(session, policy, now, self._settings.tz)
        if bool(trigger) == bool(recorded):
            return None
        verdicts = [f"reset ({reason})" if reason else "kept" for reason in (recorded, trigger)]
        because = f"it had been idle for {show_duration(now - session.active_at)}, and the mode is {policy.mode}"
        return _Verdict(now, verdicts[0], verdicts[1], because)

    def _restart(self, session: Session, record: Record) -> _Verdict | None:
        event = record.event
        if self._restarts and isinstance(event, TurnInterrupted):
            self._before_restart[session.id] = session
        elif isinstance(event, SessionResumePending) and (before := self._before_restart.pop(session.id, None)):
            limit = self._settings.recovery.max_restarts
            was, would = (_fate(turn_rules.interrupt(before, event.reason, n)) for n in (event.max_restarts, limit))
            if was != would:
                because = f"{counted(event.restart_count, 'restart')} in a row, and the limit is {limit}"
                return _Verdict(record.at, was, would, because)
        return None


def _idle(patience: Patience) -> float:
    """The log does not say whether a silence was the script's or the agent's, so the longer limit is taken."""
    limits = [limit for limit in (patience.inactivity, patience.script) if limit is not None]
    return 0 if 0 in limits else max(limits, default=0)


def _moment(record: Record) -> Moment:
    """An event with no monotonic reading is compared by the wall clock."""
    fields = record.event.__dict__
    return Moment(record.at, fields.get("boot", "none"), fields.get("mono", 0))


def _within(silence: int, bound: int | None) -> str:
    allowed = "there is no bound" if bound is None else f"the bound is {show_duration(bound)}"
    return f"it was silent for {show_duration(silence)}, and {allowed}"


def _fate(events: Sequence[Event]) -> str:
    return "suspended" if any(isinstance(event, SessionSuspended) for event in events) else "resumed"
