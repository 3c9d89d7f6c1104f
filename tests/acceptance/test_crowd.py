"""500 sessions send at once over HTTP, while the service is killed again and again."""

import json
import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException

import pytest

from tests.support.programs import configure, wait_for

SESSIONS, MESSAGES, KILLS = 500, 6, 3
AGENT = """
import asyncio, random

async def answer(request):
    await asyncio.sleep(random.Random(request.message).random() / 10)
    return " ".join([*request.overwritten, request.message])
"""


def send(served, chat, receipts, count):
    """Each message goes once the last is acknowledged, and again if it was not. Returns whether all were."""
    with closing(HTTPConnection(served.url.removeprefix("http://"), timeout=120)) as http:  # httpx would lag behind
        headers = {"Authorization": f"Bearer {served.token}", "Content-Type": "application/json"}
        while len(receipts) < count:
            text = f"{chat}-{len(receipts)}"
            body = json.dumps({"platform": "api", "chat_id": chat, "message_id": text, "text": text})
            try:
                http.request("POST", "/api/messages", body, headers)
                response = http.getresponse()
                answer = response.read()
            except (ConnectionError, HTTPException):
                return False
            assert response.status == 202, answer
            receipts.append(json.loads(answer)["id"])
    return True


@pytest.mark.parametrize(("mode", "seed"), [("fifo", 1), ("latest", 2)])
def test_every_acknowledged_message_is_answered_or_accounted_for_in_order(home, serve, connect, mode, seed):
    (home / "crowd_agent.py").write_text(AGENT)
    configure(home, f'agent.function = "crowd_agent:answer"\nqueue.mode = "{mode}"')
    es, dice, total, cut_off = connect(clock=None), random.Random(seed), SESSIONS * MESSAGES, 0
    acknowledged = {str(chat): [] for chat in range(SESSIONS)}
    with ThreadPoolExecutor(SESSIONS) as crowd:
        for life in range(KILLS + 1):
            served, count = serve(env={"PYTHONPATH": str(home)}), min(2 * life + 2, MESSAGES)
            kill_at = es.events.head() + dice.randrange(2 * SESSIONS)  # this life has at least so many to accept
            sending = [crowd.submit(send, served, *chat, count) for chat in acknowledged.items()]
            if life < KILLS:
                wait_for(lambda at=kill_at: es.events.head() >= at, "the moment to kill")
                served.kill()
            cut_off += sum(not chat.result() for chat in sending)
    assert sum(map(len, acknowledged.values())) == total
    ends = {chat: [es.queue.wait(id, timeout=120) for id in ids] for chat, ids in acknowledged.items()}
    assert served.stop() == 0

    events = es.events.list(limit=None)
    kinds = Counter(event.type for event in events)
    assert (kinds["message.accepted"], kinds["node.lost"]) == (total, KILLS)
    assert kinds["turn.interrupted"] > 0 < cut_off, "the kills hit nothing"
    ended = defaultdict(list)
    for event in events:
        if event.type in ("turn.completed", "turn.failed"):
            ended[event.stream] += event.data["messages"]
    assert sorted(ended.values()) == sorted(acknowledged.values())  # each once, and in its chat's order
    for chat, messages in ends.items():
        assert [message.text for message in messages] == [f"{chat}-{number}" for number in range(MESSAGES)]
        for message in messages:
            if message.status == "answered":
                assert message.reply.split() == [other.text for other in messages if other.turn == message.turn]
            else:  # the one way in which a kill may cost an answer, and then its user is told
                assert (message.status, message.reason) == ("failed", "suspended")
                assert "restarted 3 times" in message.notice
    assert kinds["turn.failed"] <= KILLS  # last tries go one at a time
