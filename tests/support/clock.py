"""A clock that moves only when a test moves it."""

from datetime import UTC

from hermes_es.domain.times import Moment, read_duration, read_timestamp


def at(text):
    """An ISO time as an instant. Without an offset it is in UTC."""
    return read_timestamp(text, UTC)


class ManualClock:
    def __init__(self, start="2027-01-04 00:00"):
        self.at, self.mono = at(start), 0

    def now(self, shared=None):
        return Moment(self.at, "manual", self.mono)

    def advance(self, duration):
        self.run_until(self.at + read_duration(duration))

    def run_until(self, time):
        """Let time pass."""
        time = at(time) if isinstance(time, str) else time
        self.mono += time - self.at
        self.at = time

    def set(self, time):
        """Step the wall clock alone, as a host's sleep or an operator does."""
        self.at = at(time)
