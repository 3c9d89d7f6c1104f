"""`hermes send`, which reaches every platform that a Hermes Agent installation is set up for."""

import asyncio
import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from subprocess import PIPE
from tempfile import TemporaryFile
from typing import IO

from hermes_es.domain.address import Address
from hermes_es.domain.delivery import SendFailure
from hermes_es.settings import PREFIX

_ATTACHMENT = re.compile("(?<=MEDIA)(?=:)", re.IGNORECASE)
_WORD_JOINER = "\u2060"
_USAGE_ERROR = 2
# Its exit code is 1 whether or not another try can help, so only its words tell.
_HOPELESS = re.compile("Unknown platform|Could not resolve '|is not configured|No home channel")


@dataclass(frozen=True)
class HermesSender:
    command: Sequence[str]
    timeout: float

    def split(self, text: str) -> list[str]:
        return [text]  # Hermes knows each platform's limit

    async def send(self, target: Address, text: str, key: str) -> SendFailure | None:
        text = _ATTACHMENT.sub(_WORD_JOINER, text)  # Hermes would upload any local file that follows MEDIA:
        # Files, because a pipe has no end while anything that it left running holds it.
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            try:
                code = await self._run(f"--to={target}", text, stdout, stderr)
            except TimeoutError:
                return SendFailure(error=f"hermes send gave no answer in {self.timeout:g} s", uncertain=True)
            except OSError as error:
                return SendFailure(error=f"cannot run {self.command[0]} (hermes_send.command): {error.strerror}")
            said = _words(stdout) or _words(stderr)
        if code == 0:
            return None
        return SendFailure(
            error=f"hermes send exited with code {code}: {said[-300:]}",
            permanent=code == _USAGE_ERROR or bool(_HOPELESS.search(said)),
            uncertain=code < 0,
        )

    async def _run(self, option: str, text: str, stdout: IO[bytes], stderr: IO[bytes]) -> int:
        argv = (*self.command, "send", option, "--json")
        env = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        child = await asyncio.create_subprocess_exec(
            *argv, stdin=PIPE, stdout=stdout, stderr=stderr, env=env, start_new_session=True
        )
        try:
            await asyncio.wait_for(child.communicate(text.encode()), self.timeout)
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
                os.killpg(child.pid, signal.SIGKILL)
            code = await child.wait()
        return code


def _words(file: IO[bytes]) -> str:
    file.seek(0)
    return " ".join(file.read().decode(errors="replace").split())
