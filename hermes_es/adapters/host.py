"""This host's clocks, and the identity of its processes."""

import os
import sys
import time
from functools import cache
from pathlib import Path

from hermes_es.domain.liveness import Process
from hermes_es.domain.times import Moment


class SystemClock:
    def now(self, shared: int | None = None) -> Moment:
        return Moment(shared or time.time_ns() // 1000, boot_id(), time.monotonic_ns() // 1000)


@cache
def boot_id() -> str:
    if sys.platform == "linux":
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    import subprocess

    return subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True)[:8].lower()


@cache
def pid_namespace() -> str:
    return str(Path("/proc/self/ns/pid").stat().st_ino) if sys.platform == "linux" else ""


def start_ticks(pid: int) -> int | None:
    """When a process started, on a clock that nobody can set. None if that cannot be read, as on macOS."""
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
    except OSError:
        return None


def identify(pid: int) -> Process:
    return Process(pid=pid, boot=boot_id(), namespace=pid_namespace(), start=start_ticks(pid))


def is_local(process: Process) -> bool:
    """Whether its pid means anything here."""
    return (process.boot, process.namespace) == (boot_id(), pid_namespace())


def is_replaced(process: Process) -> bool:
    """Whether another process now has its pid. A start that cannot be read proves nothing."""
    return process.start is not None and start_ticks(process.pid) not in (None, process.start)


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return True
