"""Where the data lives."""

import os
from pathlib import Path

CONFIG_FILE = "config.toml"
DATABASE_FILE = "events.db"
MARKER_FILE = "store.made"


def find_home(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("HERMES_ES_HOME") or "~/.hermes-es").expanduser().absolute()
