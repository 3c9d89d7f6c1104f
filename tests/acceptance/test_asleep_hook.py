"""Every way of opening a home arms Chronos timers while no service is up."""

from tests.support.chronos import *  # noqa: F403  the fixture
from tests.support.chronos import agent_settings, recording_server
from tests.support.programs import configure


def test_a_job_that_is_created_while_the_service_is_stopped_gets_its_timer(home, cli, start_timer):
    with recording_server(lambda path, body: (202, {}, {})) as agent:
        timer = start_timer(agent.url)
        configure(home, agent_settings(timer.url, agent.url))
        job = cli.json("cron", "create", "every 5h", "--command", "true")
        assert list(timer.armed()) == [job["id"]]
        cli("cron", "pause", job["id"])
        assert timer.armed() == {}
