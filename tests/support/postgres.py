"""A throw-away PostgreSQL cluster, made from the installed server programs."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

__all__ = ["postgres_cluster", "postgres_url"]


def server_programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in found if path), None)


class Cluster:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, Path(folder)
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._run("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -c max_connections=300"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", self._folder / "log")

    def stop(self):
        """As a crash would."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        """The URL of an empty schema."""
        import psycopg

        url, name = f"postgresql://test@127.0.0.1:{self.port}/postgres", f"s{uuid.uuid4().hex}"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path%3D{name}"

    def _run(self, program, *args):
        argv = [self._programs / program, "-D", self._folder / "data", *args]
        done = subprocess.run(argv, user=self._user, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def cluster():
    pytest.importorskip("psycopg", reason="the postgres extra is not installed")
    if (programs := server_programs()) is None:
        pytest.skip("PostgreSQL's server programs are not installed")
    with tempfile.TemporaryDirectory(prefix="hermes-es-pg-") as folder:
        started = Cluster(programs, folder)
        try:
            yield started
        finally:
            started.stop()


@pytest.fixture(scope="session")
def postgres_cluster():
    with cluster() as started:
        yield started


@pytest.fixture
def postgres_url(postgres_cluster):
    return postgres_cluster.new_database()
