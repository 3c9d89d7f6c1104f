"""Where a message comes from or goes to, and which conversation it belongs to."""

import json
import re
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, ConfigDict, StringConstraints

from hermes_es.domain.errors import Invalid
from hermes_es.domain.machine import Value

Label = Annotated[str, StringConstraints(max_length=512, pattern=r"^[^\x00-\x1f\x7f]*$")]
"""A short name or id on one line."""
Word = Annotated[str, StringConstraints(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f\x7f]*$")]
Part = Annotated[Label, BeforeValidator(lambda value: "" if value is None else value)]

_THREADED = {
    "telegram": r"(-?[0-9]+):([0-9]+)",
    "discord": r"([0-9]+):([0-9]+)",
    "slack": r"([CGD][A-Z0-9]+):([0-9.]+)",
    "feishu": r"(oc_[^:]+):(.+)",
    "matrix": r"(.+):(\$.+)",
}


class Address(Value):
    """A chat on a platform, and who is writing there."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    platform: Word
    chat_id: Part = ""
    chat_type: Word = "dm"
    thread_id: Part = ""
    user_id: Part = ""
    user_id_alt: Part = ""

    def __str__(self) -> str:
        return ":".join(filter(None, (self.platform, self.chat_id, self.thread_id)))

    @property
    def chat(self) -> str:
        return json.dumps([self.platform, self.chat_id], ensure_ascii=False)

    @property
    def participant(self) -> str:
        return self.user_id_alt or self.user_id


class Conversation(NamedTuple):
    """The parts that identify a conversation. Its key joins them, and two conversations can give the same key."""

    profile: str
    platform: str
    chat_type: str
    chat: str
    thread: str
    participant: str

    @property
    def key(self) -> str:
        return ":".join(filter(None, ("agent", *self)))

    @property
    def chat_key(self) -> str:
        return json.dumps([self.platform, self.chat], ensure_ascii=False)

    @property
    def identity(self) -> str:
        return json.dumps(self, ensure_ascii=False, separators=(",", ":"))


def conversation_of(
    source: Address, *, group_per_user: bool = True, thread_per_user: bool = False, profile: str | None = None
) -> Conversation:
    """Hermes's rule: a direct chat is one conversation, a group one for each person, and a thread one for all."""
    person, chat = source.participant, source.chat_id
    if source.platform == "whatsapp":
        person = _phone(person)
        chat = _phone(chat) if source.chat_type == "dm" else chat
    if source.chat_type == "dm":
        chat, person = chat or person, ""
    elif not group_per_user or (source.thread_id and not thread_per_user):
        person = ""
    namespace = profile if profile and profile != "default" else "main"
    return Conversation(namespace, source.platform, source.chat_type, chat, source.thread_id, person)


def _phone(whatsapp_id: str) -> str:
    return re.split("[:@]", whatsapp_id.strip().replace("+", "", 1))[0]


def read_target(text: str) -> Address:
    """`platform`, `platform:chat` or `platform:chat:thread`. Chat ids may hold colons of their own."""
    platform, colon, chat = (part.strip() for part in text.partition(":"))
    platform = platform.lower()
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", platform) or (
        colon and not re.fullmatch(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,512}", chat)
    ):
        raise Invalid(f"cannot read the delivery target {text[:80]!r}; use local, origin, PLATFORM or PLATFORM:CHAT")
    if platform in _THREADED and (threaded := re.fullmatch(_THREADED[platform], chat)):
        return Address(platform=platform, chat_id=threaded[1], thread_id=threaded[2])
    return Address(platform=platform, chat_id=chat)
