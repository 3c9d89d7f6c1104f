"""Running a peer's side of a workload, in the peer's own environment."""

import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.support.hermes import Hermes, namespace

_PEERS = Path(__file__).parent / "peers"


def hermes(workload, number):
    """In a scratch home, and a network namespace that has only loopback."""
    with tempfile.TemporaryDirectory() as folder:
        environment = Path(os.environ["TEST_HERMES_ENV"]).absolute()
        scratch = Hermes(environment, Path(folder), SimpleNamespace(url="http://127.0.0.1:9/v1"))
        return _number([*namespace(), *scratch.program("python"), _PEERS / "hermes_side.py", workload, str(number)])


def other(workload, number, store=None):
    with tempfile.TemporaryDirectory() as folder:
        python = Path(os.environ["BENCH_PEERS_ENV"]) / "bin/python"
        return _number([python, _PEERS / "others_side.py", workload, str(number), store or f"{folder}/peer.db"])


def _number(argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return float(done.stdout.split()[-1])
