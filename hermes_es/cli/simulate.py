"""`hermes-es simulate` and `hermes-es repro`."""

import hashlib
import sys
import time
from pathlib import Path

import click

from hermes_es.cli import options
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import answer, progress_bar, say
from hermes_es.domain.errors import Refused
from hermes_es.history.lines import counted


@click.command("simulate", cls=Command)
@click.option("--seed", "first", type=click.IntRange(min=0), default=0, show_default=True, help="The first seed.")
@click.option("--seeds", "count", type=click.IntRange(min=1), default=100, show_default=True, help="How many seeds.")
@click.option("--show", is_flag=True, help="Print each seed's scenario as Python, and run nothing.")
@options.as_json
def simulate_command(first: int, count: int, show: bool, as_json: bool) -> None:
    """Run seeded random work and faults through the real runtime, and check the invariants.

    It works in temporary stores and virtual time, and never touches the home. It stops at the first seed that fails.
    """
    from hermes_es.testing import Scenario, simulate

    seeds = range(first, first + count)
    if show:
        sources = [Scenario.of_seed(seed).source() for seed in seeds]
        answer(sources, as_json, "\n\n".join(sources))
        return
    began, digest = time.monotonic(), hashlib.sha256()
    with progress_bar("Simulating") as progress:
        for done, result in enumerate(simulate(seeds), 1):
            digest.update(result.digest.encode())
            progress(done, count)
            if result.violations:
                break
    seconds = time.monotonic() - began
    report = {"ok": not result.violations, "seed": first, "seeds": done, "seconds": round(seconds, 2)}
    if result.shrunk is None:
        summary = f"{counted(done, 'seed')} from {first}: no violation ({done / seconds:.1f} a second)."
        answer({**report, "digest": digest.hexdigest()}, as_json, f"{summary}\nDigest: {digest.hexdigest()}")
        return
    repeat, scenario = f"hermes-es simulate --seed {result.seed} --seeds 1", result.shrunk.source()
    failure = {"seed": result.seed, "violations": result.violations, "command": repeat, "scenario": scenario}
    found = "\n".join(f"  {violation}" for violation in result.violations[:10])
    text = f"Seed {result.seed} fails:\n{found}\n\nRepeat it with:\n  {repeat}\n\nShrunk:\n\n{scenario}"
    answer({**report, "digest": digest.hexdigest(), "failure": failure}, as_json, text)
    sys.exit(1)


@click.command("repro", cls=Command)
@click.argument("id")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The file to write.")
@click.option("--keep-text", is_flag=True, help="Keep messages, prompts, names and addresses as they are.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@options.at
@options.as_json
def repro_command(id: str, out: Path, keep_text: bool, force: bool, at: str | None, as_json: bool) -> None:
    """Write a pytest file that replays a crash, and asserts what recovery decided.

    ID is a run, a job, a session key, a session id or a node. Its latest incident is taken.
    """
    from hermes_es.testing.repro import find_incident

    if out.exists() and not force:
        raise Refused(f"{out} exists; add --force to replace it")
    with connect().wiring.store.read() as db:
        incident = find_incident(db.at(at), id, keep_text=keep_text)
    out.write_text(incident.source(), "utf-8")
    passes, types = incident.holds(), [topic for _, topic, _ in incident.verdicts]
    answer(
        {
            "path": out,
            "position": incident.position,
            "events": len(incident.history),
            "verdicts": types,
            "passes": passes,
        },
        as_json,
        f"Wrote {out}: {len(incident.history)} events, then {', '.join(dict.fromkeys(types))} at {incident.time}.\n"
        f"Run it with `pytest {out}`.",
    )
    if not passes:
        say("It fails now: this version's recovery decides otherwise than the one that wrote the log.", err=True)
        sys.exit(1)
