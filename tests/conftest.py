import os
import signal
from contextlib import suppress

import psutil
import pytest
from hypothesis import HealthCheck, settings

from hermes_es.api import Connection
from hermes_es.api.wiring import open_home
from tests.support.clock import ManualClock
from tests.support.postgres import *  # noqa: F403  its fixtures
from tests.support.programs import Cli, Served, configure

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

signal.signal(
    signal.SIGINT, signal.default_int_handler
)  # a shell ignores it in background jobs, and children inherit that

for name in list(os.environ):
    if name.startswith(("HERMES_", "TELEGRAM_", "DISCORD_", "PYTHONDONTWRITEBYTECODE")):
        del os.environ[name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"nothing may skip in CI: {report.longrepr}"
    return report


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases") and "database" in metafunc.fixturenames:
        metafunc.parametrize("database", ["sqlite", "postgres"])


@pytest.fixture
def database():
    """Tests marked `both_databases` run on each."""
    return "sqlite"


@pytest.fixture
def home(tmp_path, database, request):
    home = tmp_path / "home"
    home.mkdir()
    configure(home, 'timezone = "UTC"')
    if database == "postgres":
        configure(home, f'store = "{request.getfixturevalue("postgres_url")}"')
    return home


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def connect(home, clock):
    """Opens a connection on the manual clock, after adding any settings given. `clock=None` takes the real one."""
    opened = []

    def connect(config="", clock=clock):
        configure(home, config)
        opened.append(Connection(open_home(home, clock=clock), "test"))
        return opened[-1]

    yield connect
    for connection in opened:
        connection.wiring.node.release()
        connection.wiring.store.close()


@pytest.fixture
def es(connect):
    return connect()


@pytest.fixture
def cli(home):
    return Cli(home)


@pytest.fixture
def serve(home, tmp_path):
    """Starts `serve` and waits until it is ready. It and its process groups are killed when the test ends."""
    started = []

    def serve(*args, home=home, env=None):
        started.append(Served(home, tmp_path / f"serve-{len(started)}.log", *args, env=env))
        return started[-1].wait_until_ready()

    yield serve
    for served in started:
        if served.process.poll() is None:
            children = psutil.Process(served.process.pid).children()
            served.kill()
            for child in children:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        assert "Traceback" not in served.log.read_text(), served.log.read_text()
