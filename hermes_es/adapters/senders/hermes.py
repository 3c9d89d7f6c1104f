"""`hermes send`, which reaches every platform that a Hermes Agent installation is set up for."""

import asyncio
import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from subprocess import PIPE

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
        argv = (*self.command, "send", f"--to={target}", "--json")
        env = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        try:
            child = await asyncio.create_subprocess_exec(
                *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, start_new_session=True
            )
        except OSError as error:
            return SendFailure(error=f"cannot run {self.command[0]} (hermes_send.command): {error.strerror}")
        try:
            stdout, stderr = await asyncio.wait_for(child.communicate(text.encode()), self.timeout)
        except TimeoutError:
            return SendFailure(error=f"hermes send gave no answer in {self.timeout:g} s", uncertain=True)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            code = await child.wait()
        if code == 0:
            return None
        said = " ".join((stdout.strip() or stderr).decode(errors="replace").split())[-300:]
        return SendFailure(
            error=f"hermes send exited with code {code}: {said}",
            permanent=code == _USAGE_ERROR or bool(_HOPELESS.search(said)),
            uncertain=code < 0,
        )
