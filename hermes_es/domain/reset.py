"""When a session forgets by policy."""

from datetime import datetime, time, timedelta
from typing import Annotated, Literal

from pydantic import Field

from hermes_es.domain.machine import Value
from hermes_es.domain.times import instant, local, micros, zone


class ResetPolicy(Value):
    mode: Literal["none", "idle", "daily", "both"] = "none"
    """none, idle, daily or both."""
    idle_minutes: Annotated[float, Field(gt=0, le=1e7)] = 1440
    """Elapsed time since a person wrote or was answered."""
    at_hour: Annotated[int, Field(ge=0, le=23)] = 4
    """The hour of the daily reset, in `timezone`."""
    notify: bool = True
    """Tell the user, with the next reply."""

    def cutoffs(self, now: int, tz: str) -> dict[str, int]:
        """For each trigger, idle first: a session that was last active before this instant is due a reset."""
        cutoffs = {}
        if self.mode in ("idle", "both"):
            cutoffs["idle"] = now - micros(self.idle_minutes * 60)
        if self.mode in ("daily", "both"):
            today = datetime.combine(local(now, tz).date(), time(self.at_hour), zone(tz))
            cutoffs["daily"] = instant(today if instant(today) <= now else today - timedelta(days=1))
        return cutoffs

    def trigger(self, active_at: int, now: int, tz: str) -> str | None:
        return next((name for name, cutoff in self.cutoffs(now, tz).items() if active_at < cutoff), None)
