"""Secrets that are kept as files in the home, and made on first start."""

import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hermes_es.domain.errors import Invalid


def own_token(home: Path) -> str:
    return kept_secret(home / "token", lambda: secrets.token_urlsafe(32) + "\n")


def kept_secret(path: Path, make: Callable[[], str]) -> str:
    """Only its owner can read the file, and it is never there in part."""
    if not path.exists():
        with (
            tempfile.NamedTemporaryFile("w", dir=path.parent) as file,
            suppress(FileExistsError),
        ):  # another was quicker
            file.write(make())
            file.flush()
            os.fsync(file.fileno())
            path.hardlink_to(file.name)
    if not (secret := path.read_text("utf-8-sig").strip()):
        raise Invalid(f"{path} is empty; delete it to have a new one made")
    return secret
