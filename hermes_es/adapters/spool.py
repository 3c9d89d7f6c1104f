"""The output of runs that are still going. It is kept in files, outside the log, so that it survives a crash."""

from pathlib import Path

from hermes_es.ports import Stream

_STREAMS = ("stdout", "stderr")


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def append(self, run: str, stream: Stream, data: bytes) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with (self._folder / f"{run}.{stream}").open("ab") as file:
            file.write(data)

    def read(self, run: str) -> tuple[str, str]:
        return self._text(run, "stdout"), self._text(run, "stderr")

    def discard(self, run: str) -> None:
        for stream in _STREAMS:
            (self._folder / f"{run}.{stream}").unlink(missing_ok=True)

    def runs(self) -> list[str]:
        return sorted({path.stem for path in self._folder.iterdir()}) if self._folder.is_dir() else []

    def _text(self, run: str, stream: Stream) -> str:
        try:
            return (self._folder / f"{run}.{stream}").read_bytes().decode(errors="replace")
        except FileNotFoundError:
            return ""
