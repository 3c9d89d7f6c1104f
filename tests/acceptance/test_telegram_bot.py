"""The bot, against a stand-in for the Bot API on loopback."""

import threading

import pytest

from hermes_es.adapters.telegram_updates import source_of
from hermes_es.domain.address import conversation_of
from tests.support.model import Loopback
from tests.support.programs import configure, shell_agent, wait_for

TOKEN = "123456:a-secret-bot-token"
FORUM = {"id": -1002, "type": "supergroup", "is_forum": True}
GROUP = {"id": -1002, "type": "supergroup"}
PRIVATE = {"id": 7, "type": "private"}


class BotApi(Loopback):
    """It offers each update until a poll's offset is past it, as Telegram does."""

    def __init__(self):
        self.updates, self.sent, self.troubles = [], [], []
        self.next_id, self.polls = 1000, 0
        self.confirm = lambda update: None
        self._lock = threading.Lock()

    def write(self, text=None, user=7, chat=PRIVATE, **fields):
        with self._lock:
            self.next_id += 1
            message = {"message_id": self.next_id, "from": {"id": user}, "chat": chat, **fields}
            self.updates.append({"update_id": self.next_id, "message": message | ({"text": text} if text else {})})
            return self.updates[-1]

    def texts(self, count):
        wait_for(lambda: len(self.sent) >= count, f"{count} messages from the bot")
        return [message["text"] for message in self.sent]

    def post(self, http, body):
        bot, method = http.path.strip("/").split("/")
        if bot != f"bot{TOKEN}":
            http.reply(401, {"ok": False, "error_code": 401, "description": f"Unauthorized {bot}"})
        elif method == "getUpdates" and self.troubles:
            http.reply(*self.troubles.pop(0))
        else:
            http.reply(200, {"ok": True, "result": getattr(self, method)(body)})

    def getMe(self, body):
        return {"id": 123456, "is_bot": True, "username": "our_bot"}

    def sendMessage(self, body):
        self.sent.append(body)
        return {"message_id": 1}

    def getUpdates(self, body):
        with self._lock:
            while self.updates and self.updates[0]["update_id"] < body.get("offset", 0):
                self.confirm(self.updates[0])
                del self.updates[0]
            self.polls += 1
            offered = list(self.updates)
        self.closing.wait(0 if offered else 0.05)
        return offered


@pytest.fixture
def api(home):
    with BotApi() as api:
        configure(home, f'telegram.base_url = "{api.address}"\ntelegram.token = "{TOKEN}"')
        configure(home, 'telegram.allowed_users = [7]\nqueue.mode = "fifo"')
        shell_agent(home, 'text=$(tail -n 1); [ "$text" != slow ] || { touch began; sleep 600; }; echo "re: $text"')
        yield api


@pytest.mark.parametrize(
    ("chat", "fields", "key"),
    [
        (PRIVATE, {}, "dm:7"),
        (PRIVATE, {"message_thread_id": 55, "is_topic_message": True}, "dm:7:55"),
        (PRIVATE, {"message_thread_id": 55}, "dm:7"),
        ({"id": -1002, "type": "group"}, {}, "group:-1002:7"),
        (GROUP, {"message_thread_id": 9}, "group:-1002:7"),
        (FORUM, {"message_thread_id": 9, "is_topic_message": True}, "group:-1002:9"),
        (FORUM, {}, "group:-1002:1"),
    ],
)
def test_chats_get_the_keys_that_hermes_gives_them(chat, fields, key):
    assert conversation_of(source_of({"chat": chat, "from": {"id": 7}, **fields})).key == f"agent:main:telegram:{key}"


def test_only_listed_users_are_answered_and_in_their_topic(api, serve, cli):
    api.write("let me in", user=8, chat=GROUP)
    api.write("let me in", user=8, chat=GROUP)
    api.write("/new@other_bot", chat=GROUP)
    api.write(chat=GROUP, new_chat_members=[{"id": 9}])
    api.write("hello", chat=FORUM, message_thread_id=9, is_topic_message=True)
    served = serve()
    assert api.texts(1) == ["re: hello"]
    assert (api.sent[0]["chat_id"], api.sent[0]["message_thread_id"]) == ("-1002", 9)
    assert [session["key"] for session in cli.json("session", "list")] == ["agent:main:telegram:group:-1002:9"]
    assert served.log.read_text().count("ignoring user 8") == 1


def test_with_nobody_listed_the_bot_does_not_poll(api, serve):
    served = serve(env={"HERMES_ES_TELEGRAM__ALLOWED_USERS": "[]"})
    served.send("hello", platform="telegram", chat="7")
    assert (api.texts(1), api.polls) == (["re: hello"], 0)


def test_an_update_is_confirmed_only_once_it_is_committed(api, serve, es):
    def confirm(update):
        stored = [event.data["text"] for event in es.events.list() if event.type == "message.accepted"]
        found.append(update["message"]["text"] in stored)

    found, api.confirm = [], confirm
    serve()
    polls = []

    def hold_the_store(tx):
        api.write("hello")
        polls.append(api.polls)
        api.closing.wait(1)  # twenty polls, if the bot were to go on without its commit
        polls.append(api.polls)

    es.wiring.store.execute(hold_the_store, "test")
    assert api.texts(1) == ["re: hello"]
    assert wait_for(lambda: found) == [True]
    assert polls[1] - polls[0] <= 1


def test_an_update_offered_again_after_a_crash_is_answered_once(api, serve, cli):
    served, update = serve(), api.write("one")
    wait_for(lambda: cli.json("outbox", "--status", "delivered"))
    served.kill()
    api.updates[:] = [update]
    api.write("two")
    serve()
    assert api.texts(2) == ["re: one", "re: two"]


def test_ids_that_start_again_lower_are_not_skipped(api, serve):
    serve()
    api.write("one")
    api.texts(1)
    wait_for(lambda: not api.updates)
    api.next_id = 5
    api.write("two")
    assert api.texts(2) == ["re: one", "re: two"]


def test_a_sender_is_told_of_a_refusal(api, serve, home):
    configure(home, "limits.waiting_messages = 1")
    serve()
    api.write("slow")
    wait_for((home / "began").exists)
    for text in ("waits", "one too many"):
        api.write(text)
    api.write(voice={"file_id": "x"})
    api.write("/stop@Our_Bot")
    full, voice, stopped = api.texts(3)
    assert full.startswith("Your message was not accepted: this session already has 1 waiting")
    assert voice == "Your message was not accepted: only text can be read."
    assert stopped == "Stopped the turn. Cleared 1 waiting message."


def test_a_bad_token_is_logged_without_the_token(api, serve):
    served = serve(env={"TELEGRAM_BOT_TOKEN": "999:a-wrong-token"})
    wait_for(lambda: "the bot token was refused" in served.log.read_text())
    assert "a-wrong-token" not in served.log.read_text()
    assert served.stop() == 0


def test_the_bot_outlives_telegrams_troubles(api, serve):
    api.troubles += [(409, {"ok": False}), (502, "<html>"), (200, {"ok": True, "result": 5})]
    api.updates.append({"update_id": 1, "message": {"text": "no chat", "from": {"id": 7}}})
    api.write("hello \ud800")
    served = serve()
    assert api.texts(1) == ["re: hello ?"]
    for words in ("another program polls", "HTTP 502", "TypeError", "working again", "update 1 "):
        assert words in served.log.read_text()
