"""Bearer tokens."""

import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from hermes_es.domain.errors import Invalid


def own_token(home: Path) -> str:
    """The token in the home, which is made on first start."""
    path = home / "token"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=home) as file, suppress(FileExistsError):  # another start was quicker
            file.write(secrets.token_urlsafe(32) + "\n")
            file.flush()
            path.hardlink_to(file.name)
    if not (token := path.read_text("utf-8-sig").strip()):
        raise Invalid(f"{path} is empty; delete it to have a new token made")
    return token
