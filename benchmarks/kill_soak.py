"""kill -9 a real `serve` again and again while it runs jobs and answers messages, then check what is left.

    python benchmarks/kill_soak.py --cycles 500

The seed fixes when each kill comes. What the service is doing at that moment is up to the real scheduler of the host.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

import httpx

import hermes_es

CHATS = 4
PATIENCE_SECONDS = 120
AGENT = 'text=$(tail -n 1); sleep 0.05; echo "re: $text"'
NOTE = 'echo "$HERMES_ES_RUN_ID $HERMES_ES_JOB_ID $HERMES_ES_SCHEDULED_FOR" >> effects'
JOBS: dict[str, dict[str, Any]] = {
    "quick": {"command": NOTE},
    "slow": {"command": f"{NOTE}; echo begun; sleep 0.7"},
    "queued": {"command": f"{NOTE}; sleep 0.3", "overlap": "queue", "catch_up": "all"},
    "failing": {"command": f"{NOTE}; exit 1", "retries": 1, "retry_delay": 0.2},
}


def wait_for(condition: Callable[[], Any], what: str) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)
    return value


class Service:
    def __init__(self, home: Path) -> None:
        self.home, self.log = home, home / "serve.log"
        with self.log.open("w") as log:
            argv = [sys.executable, "-m", "hermes_es", "--home", str(home), "serve", "--port", "0"]
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, *_: object) -> None:
        exited = self.process.poll()
        self.process.kill()
        self.process.wait()
        if exited or "Traceback" in self.log.read_text():
            raise RuntimeError(f"serve failed by itself:\n{self.log.read_text()}")

    def client(self) -> httpx.Client:
        """It is listening by then, and may still be recovering."""
        found = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+", self.log.read_text()), "serve to listen")
        headers = {"Authorization": f"Bearer {(self.home / 'token').read_text().strip()}"}
        return httpx.Client(base_url=found[0], headers=headers, timeout=PATIENCE_SECONDS, trust_env=False, verify=False)


class Person:
    """Writes to one chat. As a chat platform does, it sends a message again until that is acknowledged."""

    def __init__(self, chat: str) -> None:
        self.chat = chat
        self.receipts: list[dict[str, Any]] = []
        self.refusals: list[str] = []

    def write(self, client: httpx.Client) -> None:
        for number in count(len(self.receipts)):
            body = {"platform": "api", "chat_id": self.chat, "text": f"m{number}", "message_id": str(number)}
            try:
                response = client.post("/api/messages", json=body)
            except httpx.TransportError:
                return  # the kill has come
            if response.status_code != 202:
                self.refusals.append(response.text)
                return
            self.receipts.append(response.json())
            time.sleep(0.15)


def soak(home: Path, cycles: int, seed: int) -> dict[str, Any]:
    random, people = Random(seed), [Person(str(chat)) for chat in range(CHATS)]
    (home / "config.toml").write_text(
        f'timezone = "UTC"\nqueue.mode = "fifo"\nagent.command = {json.dumps(["sh", "-c", AGENT])}\n'
    )
    (home / "effects").touch()
    with hermes_es.connect(home) as es:
        for name, fields in JOBS.items():
            es.jobs.add(name, schedule="every 1s", **fields)
        for _ in range(cycles):
            # One kill in four comes within moments of the start, when recovery is under way.
            live_and_die(home, people, random.uniform(0, 0.03 if random.random() < 0.25 else 1.5))
        es.jobs.pause_all()
        with Service(home) as service, service.client() as client:
            wait_for(lambda: client.get("/readyz").is_success, "serve to recover")
            wait_for(lambda: is_settled(es), "the work to settle")
            service.process.terminate()
            service.process.wait(PATIENCE_SECONDS)
        verification = es.events.verify()
        found = [finding.problem for finding in verification.findings]
        found += [*check_runs(es, home), *(problem for person in people for problem in check_chat(es, person))]
        return {
            "ok": not found,
            "cycles": cycles,
            "seed": seed,
            "events": verification.position,
            "runs": Counter(run.status for run in es.runs.list()),
            "messages": sum(len(person.receipts) for person in people),
            "turns": Counter(turn.status for turn in es.turns.list()),
            "violations": found,
        }


def live_and_die(home: Path, people: list[Person], seconds: float) -> None:
    with Service(home) as service:
        client = service.client()
        writers = [threading.Thread(target=person.write, args=(client,)) for person in people]
        for writer in writers:
            writer.start()
        time.sleep(seconds)
    for writer in writers:
        writer.join()
    client.close()


def is_settled(es: hermes_es.Connection) -> bool:
    talking = any(session.waiting or session.turn for session in es.sessions.list())
    return not talking and not es.recovery.health().running


def check_runs(es: hermes_es.Connection, home: Path) -> Iterator[str]:
    """The jobs keep their own record of what they did, which the ledger must match."""
    effects = [line.split() for line in (home / "effects").read_text().splitlines()]
    done, runs = Counter(id for id, _, _ in effects), {run.id: run for run in es.runs.list()}
    yield from (f"run {id} did its work {times} times" for id, times in done.items() if times > 1)
    yield from (f"run {id} did its work, and is not in the ledger" for id in done if id not in runs)
    for run in runs.values():
        if run.status != "unknown" and run.id not in done:
            yield f"run {run.id} is {run.status}, and did no work"
    for (job, slot), times in Counter((job, slot) for _, job, slot in effects).items():
        if times > 1 + JOBS[job].get("retries", 0):
            yield f"slot {slot} of {job} ran {times} times"


def check_chat(es: hermes_es.Connection, person: Person) -> Iterator[str]:
    yield from (f"chat {person.chat} was refused: {refusal}" for refusal in person.refusals)
    if not person.receipts:
        return
    stored = es.queue.messages(person.receipts[0]["session_key"])[::-1]
    # The last one may have been committed, and its acknowledgement lost in the kill.
    if [message.id for message in stored[: len(person.receipts)]] != [receipt["id"] for receipt in person.receipts]:
        yield f"chat {person.chat} has lost or reordered a message that was acknowledged"
    for number, message in enumerate(stored):
        if message.text != f"m{number}" or (message.reply != f"re: m{number}" and message.reason != "suspended"):
            yield f"message {number} of chat {person.chat} is {message.text!r}, {message.status} with {message.reply!r}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cycles", type=int, default=20, help="how many times to kill it (default: 20)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.cycles < 1:
        parser.error("--cycles must be at least 1")
    home = Path(tempfile.mkdtemp(prefix="hermes-es-soak-"))
    print(f"The home is {home}. It is kept if anything goes wrong.", file=sys.stderr)
    report = soak(home, arguments.cycles, arguments.seed)
    print(json.dumps(report, indent=2))
    if not report["ok"]:
        sys.exit(1)
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
