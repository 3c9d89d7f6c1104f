"""The skills and scripts in the home."""

import codecs
import os
import sys
from pathlib import Path

from hermes_es.domain.errors import Invalid
from hermes_es.ports import Launch


class Library:
    def __init__(self, home: Path) -> None:
        self.home = home

    def skill(self, name: str) -> str | None:
        """The text of `skills/<name>/SKILL.md`, which may be one folder deeper, under a category, as in Hermes."""
        folder = self.home / "skills"
        if Path(name).is_absolute() or ".." in Path(name).parts or not folder.is_dir():
            return None
        for parent in (folder, *sorted(folder.iterdir())):
            if (path := parent / name / "SKILL.md").is_file():
                return path.read_text("utf-8-sig", errors="replace")
        return None

    def folder(self, workdir: str) -> str:
        """A relative one is in the home, so that it does not depend on where the service was started."""
        path = self.home / os.path.expanduser(workdir)  # noqa: PTH111  Path's own raises for an unknown user
        if not path.is_dir():
            raise Invalid(f"the workdir {path} is not a folder")
        return str(path)

    def script(self, name: str, workdir: str) -> Launch:
        """`.sh` and `.bash` run with bash, and everything else with this Python, as in Hermes."""
        folder = (self.home / "scripts").resolve()
        path = (folder / name).resolve()
        if not path.is_relative_to(folder):
            raise Invalid(f"the script {name!r} is outside {folder}")
        if not path.is_file():
            raise Invalid(f"the script {path} does not exist")
        interpreter = "bash" if path.suffix.lower() in (".sh", ".bash") else sys.executable
        if interpreter == "bash":
            _check_bash_reads(path)
        # Python holds back what it prints to a pipe, which would look like silence and be lost in a crash.
        cwd = self.folder(workdir or str(path.parent))
        return Launch([interpreter, str(path)], env={"PYTHONUNBUFFERED": "1"}, cwd=cwd)


def _check_bash_reads(path: Path) -> None:
    """As Windows saves it, `set -e` fails without stopping the script, which may then seem to succeed."""
    try:
        with path.open("rb") as file:
            first_line = file.readline(4096)
    except OSError as error:
        raise Invalid(f"cannot read the script {path}: {error.strerror}") from None
    if first_line.startswith(codecs.BOM_UTF8) or first_line.endswith(b"\r\n"):
        raise Invalid(f"bash misreads the Windows line ends or byte-order mark in {path}; convert it with dos2unix")
