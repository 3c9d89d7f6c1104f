"""Every pair of state and command, for every machine: given events, when a command, then events or a refusal.

Each table has a row for each command, and names the states in which it yields something. In all others it yields what
`else` says: nothing, or a refusal.
"""

import pytest

from hermes_es.domain import control, delivery, job, node, run, session, slots, turns
from hermes_es.domain.errors import Refused
from hermes_es.domain.jobspec import Policy
from hermes_es.domain.liveness import Evidence, Patience, Process
from hermes_es.domain.machine import NEW, Record
from hermes_es.domain.reset import ResetPolicy
from hermes_es.domain.schedule import Schedule
from hermes_es.domain.times import DAY, HOUR, Moment

REFUSED, NOTHING = "refused", ""
PROCESS = Process(pid=1, boot="b")
DEAD, ALIVE = Evidence(owner="dead"), Evidence(owner="alive")
SOON, LATE = Moment(2, "b", 2), Moment(DAY, "b", DAY)
OK, BAD = run.Outcome(output="text"), run.Outcome(reason="error")


def just(event):
    """A command that has no rule but the table."""
    return lambda state: [event]


CLAIMED = [run.RunClaimed(job="j", source="manual", bound=HOUR, boot="b")]
RUNNING = [*CLAIMED, run.RunStarted(process=PROCESS)]
RUN_STATES = {
    "claimed": CLAIMED,
    "running": RUNNING,
    "completed": [*RUNNING, run.RunCompleted()],
    "failed": [*RUNNING, run.RunFailed(reason="cancelled", still_running=True)],
    "unknown": [*RUNNING, run.RunUnknown(reason="owner_dead")],
}
RUN_COMMANDS = {
    "claim": (just(CLAIMED[0]), {"else": REFUSED}),
    "start": (run.start, {"claimed": "run.started", "else": REFUSED}),
    "spawn": (lambda s: run.start(s, PROCESS), {"claimed": "run.started", "running": "run.spawned", "else": REFUSED}),
    "stamp": (lambda s: run.stamp(s, SOON), {"claimed running": "run.progressed", "else": REFUSED}),
    "complete": (
        lambda s: run.finish(s, OK),
        {"claimed": REFUSED, "running": "run.completed", "else": "run.late_result"},
    ),
    "fail": (lambda s: run.finish(s, BAD), {"claimed running": "run.failed", "else": "run.late_result"}),
    "cancel": (run.cancel, {"claimed running": "run.failed", "else": REFUSED}),
    "save output": (lambda s: run.save_output(s, "so far", ""), {"completed": NOTHING, "else": "run.output_saved"}),
    "judge dead": (lambda s: run.judge(s, DEAD, SOON), {"claimed running": "run.unknown", "else": NOTHING}),
    "judge silent": (lambda s: run.judge(s, ALIVE, LATE), {"claimed running": "run.unknown", "else": NOTHING}),
    "judge well": (lambda s: run.judge(s, ALIVE, SOON), {"else": NOTHING}),
    "reap": (run.reap, {"failed unknown": "run.reaped", "else": NOTHING}),
}

STARTED = [node.NodeStarted(role="serve", process=PROCESS)]
NODE_STATES = {
    "running": STARTED,
    "draining": [*STARTED, node.NodeDraining()],
    "stopped": [*STARTED, node.NodeStopped()],
    "lost": [*STARTED, node.NodeLost(evidence=DEAD)],
}
NODE_COMMANDS = {
    "start": (just(STARTED[0]), {"else": REFUSED}),
    "drain": (lambda s: node.drain(s, False), {"running": "node.draining", "else": NOTHING}),
    "stop": (node.stop, {"running draining": "node.stopped", "else": NOTHING}),
    "judge dead": (lambda s: node.judge(s, DEAD), {"running draining": "node.lost", "else": NOTHING}),
    "judge unsure": (lambda s: node.judge(s, Evidence(owner="cannot_tell")), {"else": NOTHING}),
}

HOURLY = {"schedule": Schedule(kind="interval", text="", tz="UTC", every=HOUR), "policy": Policy(retries=1)}
CREATED = [job.JobCreated(**HOURLY, next_at=HOUR)]
REMOVED = [*CREATED, job.JobRemoved()]
FAILED_RUN = run.Run("r", status="failed", slot=0)
JOB_STATES = {
    "scheduled": CREATED,
    "paused": [*CREATED, job.JobPaused()],
    "held": [*CREATED, job.JobHeld()],
    "completed": [*CREATED, job.JobFired(slot=HOUR), job.JobCompleted()],
    "error": [*CREATED, job.JobErrored(error="")],
    "removed": REMOVED,
    "forgotten": [*REMOVED, job.JobForgotten()],
}
JOB_COMMANDS = {
    "create": (just(CREATED[0]), {"removed": "job.created", "else": REFUSED}),
    "edit": (just(job.JobEdited(**HOURLY)), {"removed forgotten": REFUSED, "else": "job.edited"}),
    "tick": (lambda s: slots.tick(s, HOUR, busy=False, room=True), {"scheduled": "job.fired", "else": NOTHING}),
    "tick late": (
        lambda s: slots.tick(s, DAY, busy=False, room=True),
        {"scheduled": "job.skipped job.fired", "else": NOTHING},
    ),
    "tick busy": (lambda s: slots.tick(s, HOUR, busy=True, room=True), {"scheduled": "job.skipped", "else": NOTHING}),
    "tick full": (lambda s: slots.tick(s, HOUR, busy=False, room=False), {"else": NOTHING}),
    "tick owed": (
        lambda s: slots.tick_owed(s._replace(owed=(job.Owed(0, 1, "backfill", 0),)), 1, busy=False),
        {"scheduled": "job.fired", "else": NOTHING},
    ),
    "settle": (lambda s: slots.settle(s._replace(next_at=None)), {"scheduled": "job.errored", "else": NOTHING}),
    "pause": (slots.pause, {"scheduled held": "job.paused", "paused": NOTHING, "else": REFUSED}),
    "resume": (
        lambda s: slots.resume(s, DAY),
        {"scheduled": NOTHING, "paused": "job.skipped job.resumed", "error": "job.resumed", "else": REFUSED},
    ),
    "hold": (just(job.JobHeld()), {"scheduled paused": "job.held", "else": REFUSED}),
    "activate": (lambda s: slots.activate(s, DAY), {"held": "job.skipped job.activated", "else": REFUSED}),
    "backfill": (lambda s: slots.backfill(s, [0]), {"scheduled paused completed": "job.deferred", "else": REFUSED}),
    "retry": (lambda s: slots.retry(s, FAILED_RUN, 1), {"scheduled paused completed": "job.deferred", "else": NOTHING}),
    "report": (
        lambda s: slots.report(s, "failed", 1, DAY),
        {"held removed forgotten": NOTHING, "else": "job.troubled"},
    ),
    "remove": (
        lambda s: slots.remove(s, DAY),
        {"scheduled paused held": "job.skipped job.removed", "completed error": "job.removed", "else": REFUSED},
    ),
    "forget": (just(job.JobForgotten()), {"removed": "job.forgotten", "else": REFUSED}),
}

OPENED = [session.SessionOpened(platform="api", chat_type="dm")]
IDLE = [*OPENED, session.SessionStarted(session_id="s"), session.SessionTouched()]
MESSAGE = session.MessageAccepted(message="m", kind="plain", sender="a")
BUSY = [
    *IDLE,
    MESSAGE,
    session.TurnStarted(turn="t", messages=("m",), session_id="s", node="n"),
]
SESSION_STATES = {
    "unstarted": OPENED,
    "idle": IDLE,
    "busy": BUSY,
    "interrupted": [*BUSY, session.TurnInterrupted(turn="t", messages=("m",), reason="restart_interrupted")],
    "suspended": [*IDLE, session.SessionSuspended(reason="manual")],
    "forgotten": [*IDLE, session.SessionForgotten()],
}
RESET = "session.reset session.started"
MARKED = "turn.interrupted session.resume_pending"
WAITING = (session.Waiting(("w",), "a"),)
SESSION_COMMANDS = {
    "open": (just(OPENED[0]), {"else": REFUSED}),
    "renew": (
        lambda s: turns.renew(s, ResetPolicy(mode="idle", idle_minutes=1), DAY, "UTC", "new"),
        {"unstarted": "session.started", "idle suspended": RESET, "else": NOTHING},
    ),
    "restart": (
        lambda s: turns.restart(s, "new"),
        {
            "unstarted": "session.started",
            "idle suspended": RESET,
            "busy interrupted": f"turn.stopped {RESET}",
            "else": REFUSED,
        },
    ),
    "stop": (lambda s: turns.stop(s, "stopped"), {"busy interrupted": "turn.stopped", "else": NOTHING}),
    "suspend": (
        turns.suspend,
        {
            "idle": "session.suspended",
            "busy interrupted": "turn.stopped session.suspended",
            "suspended": NOTHING,
            "else": REFUSED,
        },
    ),
    "enqueue": (lambda s: turns.enqueue(s, MESSAGE, "fifo", 9), {"forgotten": REFUSED, "else": "message.accepted"}),
    "overwrite": (
        lambda s: turns.enqueue(s._replace(queue=WAITING), MESSAGE, "latest", 9),
        {"idle busy interrupted": "message.accepted message.superseded", "else": REFUSED},
    ),
    "cut in": (
        lambda s: turns.enqueue(s, MESSAGE, "interrupt", 9),
        {"busy": "message.accepted turn.stopped", "forgotten": REFUSED, "else": "message.accepted"},
    ),
    "overflow": (lambda s: turns.enqueue(s._replace(queue=WAITING), MESSAGE, "fifo", 1), {"else": REFUSED}),
    "begin": (
        lambda s: turns.begin(s._replace(queue=WAITING), "next", "n", None, SOON),
        {"idle interrupted": "turn.started", "else": NOTHING},
    ),
    "stamp": (just(session.TurnProgressed(turn="t")), {"busy": "turn.progressed", "else": REFUSED}),
    "complete": (
        lambda s: turns.finish(s, "t", OK),
        {"busy": "turn.completed", "forgotten": NOTHING, "else": "turn.late_result"},
    ),
    "fail": (lambda s: turns.finish(s, "t", BAD), {"busy": "turn.failed", "else": NOTHING}),
    "judge": (lambda s: turns.judge(s, DAY, HOUR), {"busy": "turn.failed", "else": NOTHING}),
    "interrupt": (lambda s: turns.interrupt(s, "restart_interrupted", 3), {"busy": MARKED, "else": NOTHING}),
    "give up": (
        lambda s: turns.interrupt(s, "restart_interrupted", 1),
        {"busy": f"{MARKED} turn.failed session.suspended", "else": NOTHING},
    ),
    "mark": (lambda s: turns.mark_recent(s, 1, 1, 3), {"idle": "session.resume_pending", "else": NOTHING}),
    "reap": (
        lambda s: turns.reap(s._replace(process=PROCESS), PROCESS),
        {"busy": NOTHING, "unstarted": REFUSED, "else": "turn.reaped"},
    ),
    "hold": (lambda s: turns.hold(s, "h"), {"idle busy interrupted": "session.held", "else": NOTHING}),
    "release": (
        lambda s: turns.release(s._replace(holds=(session.Hold("h", None),))),
        {"unstarted forgotten": REFUSED, "else": "session.released"},
    ),
    "mirror": (just(session.SessionMirrored()), {"idle suspended": "session.mirrored", "else": REFUSED}),
    "activate": (
        lambda s: turns.activate(s._replace(mirrored=True)),
        {"idle suspended": "session.activated", "else": REFUSED},
    ),
    "forget": (just(session.SessionForgotten()), {"unstarted idle suspended": "session.forgotten", "else": REFUSED}),
}

PENDING = [delivery.DeliveryQueued(kind="result", platform="p", subject="j", expires_at=HOUR)]
SENDING = [*PENDING, delivery.DeliveryAttempted(node="n")]
DROPPED = delivery.DeliveryFailed(reason="dropped")
DELIVERY_STATES = {
    "pending": PENDING,
    "sending": SENDING,
    "held": [*PENDING, delivery.DeliveryHeld()],
    "delivered": [*SENDING, delivery.DeliverySent()],
    "failed": [*PENDING, DROPPED],
    "expired": [*PENDING, delivery.DeliveryExpired()],
}
DELIVERY_COMMANDS = {
    "queue": (just(PENDING[0]), {"else": REFUSED}),
    "attempt": (lambda s: delivery.attempt(s, "n", 1), {"pending": "delivery.attempted", "else": NOTHING}),
    "attempt late": (lambda s: delivery.attempt(s, "n", DAY), {"pending": "delivery.expired", "else": NOTHING}),
    "advance": (just(delivery.DeliveryPartSent(parts_sent=1)), {"sending": "delivery.part_sent", "else": REFUSED}),
    "succeed": (just(delivery.DeliverySent()), {"sending": "delivery.sent", "else": REFUSED}),
    "fail": (
        lambda s: delivery.fail(s, delivery.SendFailure(error=""), 1, 1, 1),
        {"sending": "delivery.deferred", "else": REFUSED},
    ),
    "interrupt": (
        lambda s: delivery.interrupt(s, 1),
        {"sending": "delivery.deferred", "held": "delivery.failed", "else": REFUSED},
    ),
    "drop": (just(DROPPED), {"pending sending held": "delivery.failed", "else": REFUSED}),
    "hold": (just(delivery.DeliveryHeld()), {"pending sending": "delivery.held", "else": REFUSED}),
    "release": (just(delivery.DeliveryReleased(expires_at=DAY)), {"held": "delivery.released", "else": REFUSED}),
}

CONTROL_STATES = {
    "paused": [control.SchedulerPaused()],
    "active": [control.SchedulerPaused(), control.SchedulerResumed()],
}
CONTROL_COMMANDS = {
    "pause": (just(control.SchedulerPaused()), {"active": "scheduler.paused", "else": REFUSED}),
    "resume": (just(control.SchedulerResumed()), {"paused": "scheduler.resumed", "else": REFUSED}),
}

MACHINES = [
    (run.RUN, RUN_STATES, RUN_COMMANDS),
    (node.NODE, NODE_STATES, NODE_COMMANDS),
    (job.JOB, JOB_STATES, JOB_COMMANDS),
    (session.SESSION, SESSION_STATES, SESSION_COMMANDS),
    (delivery.DELIVERY, DELIVERY_STATES, DELIVERY_COMMANDS),
    (control.CONTROL, CONTROL_STATES, CONTROL_COMMANDS),
]


def given(machine, events):
    state = machine.initial("id")
    for position, event in enumerate(events, 1):
        state = machine.evolve(state, Record(position, "id", position, 1, "test", 1, None, event))
    return state


@pytest.mark.parametrize(
    ("machine", "events", "command", "expected"),
    [
        pytest.param(
            machine,
            events,
            command,
            next((then for names, then in outcomes.items() if status in names.split()), outcomes["else"]),
            id=f"{machine.name} {status}: {name}",
        )
        for machine, states, commands in MACHINES
        for status, events in states.items()
        for name, (command, outcomes) in commands.items()
    ],
)
def test_state_and_command(machine, events, command, expected):
    state = given(machine, events)
    if expected == REFUSED:
        with pytest.raises(Refused):
            machine.decide(state, command)
    else:
        assert [event.topic for event in machine.decide(state, command)] == expected.split()


@pytest.mark.parametrize(("machine", "states"), [pytest.param(m, states, id=m.name) for m, states, _ in MACHINES])
def test_the_tables_above_have_every_state(machine, states):
    assert {status: given(machine, events).status for status, events in states.items()} == {
        status: status for status in machine.transitions if status != NEW
    }


@pytest.mark.parametrize(
    ("limits", "seconds"),
    [
        ({"inactivity": 600}, 7200),
        ({"inactivity": 3600}, 10800),
        ({"inactivity": 600, "script": 14400}, 14400),
        ({"script": 3600}, 7200),
        ({"inactivity": 0, "script": 3600}, None),
        ({"inactivity": 600, "script": 0}, None),
    ],
)
def test_the_bound_on_silence(limits, seconds):
    assert Patience(floor=7200, **limits).bound == (seconds and seconds * 1_000_000)


def test_silence_equal_to_the_bound_keeps_the_claim_and_a_stepped_clock_is_not_silence():
    claimed = given(run.RUN, CLAIMED)
    assert run.judge(claimed, ALIVE, Moment(DAY, "b", HOUR)) == []
    assert run.judge(claimed, ALIVE, Moment(1, "b", HOUR + 1))[0].reason == "owner_wedged"
    assert run.judge(claimed, ALIVE, Moment(DAY, "another host", 0))[0].silence == DAY - 1
