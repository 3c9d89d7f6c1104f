"""The real Hermes Agent 0.19.0, a scripted model and hermes-es, together in a network namespace with only loopback.

Hermes calls outside hosts unless it is stopped from doing so. A test that takes the `hermes` fixture is therefore run
again, by itself, inside such a namespace, and passes or fails as that run does. What it leaves running dies with it.

    from tests.support.hermes import *  # noqa: F403  the fixture

    def test_a_turn(hermes, cli):
        hermes.model.script = lambda request: "pong"              # see tests/support/model.py
        hermes.configure({"cron": {"provider": "chronos"}})       # merged into config.yaml
        assert hermes("chat", "-Q", "-q", "ping").stdout == "pong\\n"
        hermes.python("from cron import jobs; print(jobs.list_jobs())")
        url = hermes.gateway()                                    # its API server; the key is hermes.key
        cli("import", "hermes", hermes.home)

Use it in the test's body, not in other fixtures: those are set up outside the namespace too, where it runs nothing.
TEST_HERMES_ENV names a virtual environment that has `hermes-agent==0.19.0` and `aiohttp`.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.model import Model
from tests.support.programs import wait_for

__all__ = ["hermes"]
_INSIDE = "TEST_IN_NAMESPACE"


@pytest.fixture
def hermes(request, tmp_path):
    environment = Path(os.environ.get("TEST_HERMES_ENV", "")).absolute()
    if not os.environ.get("TEST_HERMES_ENV") or not (environment / "bin/hermes").exists():
        pytest.skip("TEST_HERMES_ENV does not name an environment with hermes-agent 0.19.0")
    if not os.environ.get(_INSIDE):
        request.node.runtest = partial(_run_inside, namespace(), request, tmp_path)
        yield None
        return
    assert [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"], "Hermes could reach other hosts"
    with Model() as model:
        made = Hermes(environment, tmp_path, model)
        yield made
        made.kill()


def _is_up(interface):
    return bool(subprocess.check_output([_ip(), "link", "show", "dev", interface, "up"]))


def _ip():
    return shutil.which("ip", path=os.environ["PATH"] + ":/usr/sbin:/sbin")


def namespace():
    """The words that run a command inside. The shell stays as process 1, to reap orphans."""
    if not (shutil.which("unshare") and _ip()):
        pytest.skip("a network namespace needs `unshare` and `ip`")
    user = ["--map-root-user"] if os.geteuid() else []
    words = ["unshare", *user, "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    words += ["sh", "-c", '"$0" link set lo up && "$@"; exit $?', _ip()]
    tried = subprocess.run([*words, "true"], capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(f"no network namespace can be made here: {tried.stderr.strip()}")
    return words


def _run_inside(inside, request, tmp_path):
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inside'}"]
    kept = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    done = subprocess.run(
        [*inside, sys.executable, "-m", "pytest", *options, request.node.nodeid],
        cwd=request.config.rootpath,
        env={**kept, _INSIDE: "1", "CI": "1"},  # so that a skip in there fails
        capture_output=True,
        text=True,
        timeout=600,
    )
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)


class Hermes:
    """A scratch Hermes. `env` is all that its processes get, and `argv` starts it with just that."""

    key = "a-key-for-the-api-server"

    def __init__(self, environment, folder, model):
        self.model = model
        self.home = folder / "hermes"
        self.log = folder / "hermes-gateway.log"
        self.process = None
        self._bin = environment / "bin"
        self._config = {}
        self.env = {
            "PATH": f"{self._bin}:/usr/bin:/bin",
            "HOME": str(folder / "hermes-user"),
            "HERMES_HOME": str(self.home),
            "HERMES_DISABLE_LAZY_INSTALLS": "1",
            "LANG": "C.UTF-8",
        }
        Path(self.env["HOME"]).mkdir()
        (self.home / "cache").mkdir(parents=True)
        for cache in ("models_dev_cache.json", "cache/openrouter_model_metadata.json"):
            (self.home / cache).write_text('{"seeded": {}}')
        checked = {"ts": time.time(), "behind": 0, "rev": None, "ver": "0.19.0"}
        (self.home / ".update_check").write_text(json.dumps(checked))
        provider = {"provider": "custom", "base_url": model.url, "api_key": "none"}
        self.configure(
            {
                "model": {**provider, "default": "scripted", "context_length": 128000},
                "model_catalog": {"enabled": False},
                "security": {"tirith_enabled": False, "allow_lazy_installs": False},
                "curator": {"enabled": False},
                "auxiliary": {"title_generation": {"enabled": False}},
            }
        )

    @property
    def argv(self):
        return self.program("hermes")

    def configure(self, settings):
        """Merge settings into config.yaml."""
        _merge(self._config, settings)
        (self.home / "config.yaml").write_text(yaml.safe_dump(self._config))

    def __call__(self, *args, code=0, input=""):
        """Run `hermes` to its end. `code` is the exit code expected, or None for any."""
        return self._run([*self.argv, *args], code, input)

    def python(self, source, *args, code=0):
        """Run source in Hermes's own interpreter, where its modules can be imported."""
        return self._run([*self.program("python"), "-c", source, *args], code, "")

    def gateway(self, port=8642):
        """Start `hermes gateway run` with its API server, and return that server's address once it is up."""
        server = {"ENABLED": "true", "KEY": self.key, "HOST": "127.0.0.1", "PORT": str(port)}
        self.env |= {f"API_SERVER_{name}": value for name, value in server.items()}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.argv, "gateway", "run"], cwd=self.env["HOME"], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        url = f"http://127.0.0.1:{port}"
        wait_for(partial(self._is_serving, url), "Hermes's API server", timeout=180)
        return url

    def kill(self):
        """kill -9 the gateway."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def _is_serving(self, url):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return httpx.get(f"{url}/health", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    def program(self, name):
        return ["env", "-i", *(f"{key}={value}" for key, value in self.env.items()), str(self._bin / name)]

    def _run(self, argv, code, input):
        done = subprocess.run(
            list(map(str, argv)), cwd=self.env["HOME"], input=input, capture_output=True, text=True, timeout=240
        )
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done


def _merge(into, changes):
    for key, value in changes.items():
        if isinstance(value, dict):
            _merge(into.setdefault(key, {}), value)
        else:
            into[key] = value
