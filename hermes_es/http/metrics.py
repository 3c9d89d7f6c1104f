"""Prometheus metrics. Gauges read only what is open now, and counters are this process's, so history costs nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hermes_es.domain.machine import Record
from hermes_es.domain.run import RunClaimed
from hermes_es.domain.times import SECOND, micros
from hermes_es.http.site import Site
from hermes_es.store.reader import Reader
from projections import EVENTS, ledger, outbox, queue, recovery, schedule, sessions

if TYPE_CHECKING:
    from prometheus_client import Metric

_LATENESS_SECONDS = (0.01, 0.05, 0.25, 1, 5, 30, 300, 3600, float("inf"))


class Metrics:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._events = Counter(dict.fromkeys(EVENTS, 0))
        self._within = dict.fromkeys(_LATENESS_SECONDS, 0)
        self._lateness = 0.0
        site.wiring.store.listeners.append(self._count)

    def render(self) -> bytes:
        from prometheus_client import generate_latest  # only a service that is scraped loads it

        return generate_latest(self)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import PROCESS_COLLECTOR
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
        from prometheus_client.utils import floatToGoString

        with self._site.wiring.store.read() as db:
            gauges = self._gauges(db)
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"hermes_es_{name}", meaning, value)
        events = CounterMetricFamily("hermes_es_events", "Events that this process has appended.", labels=["type"])
        for topic, count in self._events.items():
            events.add_metric([topic], count)
        yield events
        buckets = [(floatToGoString(bound), count) for bound, count in self._within.items()]  # type: ignore[no-untyped-call]
        yield HistogramMetricFamily(
            "hermes_es_fire_lateness_seconds", "From a slot to its claim.", buckets, self._lateness
        )
        yield from PROCESS_COLLECTOR.collect()

    def _gauges(self, db: Reader) -> dict[str, tuple[str, float]]:
        service, paused = self._site.service, schedule.all_paused(db)
        runs = [run for run in ledger.busy(db) if run.ended is None]
        overdue = [] if paused else schedule.due(db, db.now - micros(db.settings.scheduler.overdue_seconds))
        marked = recovery.marked(db)
        silence = max((run.silence(db.moment) for run in runs), default=0)
        return {
            "ready": ("Whether recovery is over and the scheduler is ticking.", service.is_ready),
            "paused": ("Whether all jobs are paused.", paused),
            "last_tick_timestamp_seconds": ("When the scheduler last looked.", (service.ticked_at or 0) / SECOND),
            "log_position": ("The number of events in the log.", db.position),
            "jobs_overdue": ("Jobs whose slot has waited past scheduler.overdue_seconds.", len(overdue)),
            "runs_open": ("Runs that are claimed or running.", len(runs)),
            "run_silence_seconds": ("The longest time since an open run's last sign of life.", silence / SECOND),
            "turns_open": ("Turns that are running.", sum(row.status == "busy" for row in sessions.working(db))),
            "messages_waiting": ("Messages that wait for a turn.", len(queue.waiting(db))),
            "sessions_resume_pending": (
                "Sessions that a restart has marked.",
                sum(row.resume_pending for row in marked),
            ),
            "sessions_suspended": ("Suspended sessions.", sum(row.status == "suspended" for row in marked)),
            "deliveries_unsent": ("Texts in the outbox that have not gone yet.", len(outbox.unsent(db))),
            "nodes_live": ("Processes that are taking work.", len(recovery.live_nodes(db))),
        }

    def _count(self, records: Sequence[Record]) -> None:
        for record in records:
            event = record.event
            self._events[event.topic] += 1
            if type(event) is RunClaimed and event.slot and event.source in ("schedule", "chronos"):
                self._lateness += (late := max(record.at - event.slot, 0) / SECOND)
                for bound in _LATENESS_SECONDS:
                    self._within[bound] += late <= bound
