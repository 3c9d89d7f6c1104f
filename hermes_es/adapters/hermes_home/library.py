"""Copying the scripts and skills that jobs need into the home of hermes-es."""

import filecmp
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import mkstemp

from hermes_es.adapters.hermes_home.files import Source, Stamp, stamp
from hermes_es.domain.jobspec import JobSpec


def copy_library(source: Source, jobs: Sequence[JobSpec], home: Path, copied: dict[str, Stamp]) -> int:
    """Returns how many files were copied. `copied` has the stamps of earlier copies: only those are ever replaced."""
    count = 0
    for origin, name in _wanted(source, jobs):
        target = home / name
        try:
            found = stamp(target)
            if found and (found == stamp(origin) or filecmp.cmp(origin, target, shallow=False)):
                continue
            if found and found != copied.get(name):
                source.leave_out(name, f"{target} is there already, and differs")
                continue
            _replace(origin, target)
            copied[name], count = stamp(target), count + 1
        except OSError as error:
            source.leave_out(name, error.strerror or str(error))
    return count


def _wanted(source: Source, jobs: Sequence[JobSpec]) -> Iterator[tuple[Path, str]]:
    """Scripts use the files beside them, so all of those come along. Of the skills, only those that a job names."""
    scripts, skills = source.home / "scripts", source.home / "skills"
    if named := sorted({job.script for job in jobs} - {""}):
        yield from _files(source, scripts, "scripts")
    for name in named:
        if Path(name).is_absolute():
            source.leave_out(f"script {name}", "its path is absolute; name it relative to scripts/ with `cron edit`")
        elif not os.path.isfile(scripts / name):  # noqa: PTH113  Path.is_file raises on a name that is too long
            source.leave_out(f"script {name}", "Hermes does not have it")
    if named := sorted({skill for job in jobs for skill in job.skills}):
        folders = [Path(folder) for folder, _, files in os.walk(skills, followlinks=True) if "SKILL.md" in files]
        known = {key: folder for folder in sorted(folders) for key in (folder.name, str(folder.relative_to(skills)))}
        for name in named:
            if name in known:
                yield from _files(source, known[name], f"skills/{name}")
            else:
                source.leave_out(f"skill {name}", "it is not in Hermes's skills folder")


def _files(source: Source, folder: Path, name: str) -> Iterator[tuple[Path, str]]:
    root = folder.resolve()
    for path in sorted(root.rglob("*")):
        relative = f"{name}/{path.relative_to(root)}"
        if not relative.isprintable():
            source.leave_out(relative, "its name is not printable text")
        elif path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(root)):
            source.leave_out(relative, "it is a link to something other than a file beside it")
        elif path.is_file() and "__pycache__" not in path.parts:
            yield path, relative


def _replace(origin: Path, target: Path) -> None:
    """A job never finds half a script."""
    target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, part = mkstemp(dir=target.parent, prefix=".import-")
    os.close(descriptor)
    try:
        shutil.copy2(origin, part)
        Path(part).replace(target)
    finally:
        Path(part).unlink(missing_ok=True)
