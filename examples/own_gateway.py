"""A program with its own chat platform and its own agent. hermes-es keeps its sessions, its queue and its history.

    printf 'ada: hello\\nada: /new\\nada: again\\n' | python examples/own_gateway.py

Kill it in the middle of a turn, and the next start answers that message first.
"""

import sys

import hermes_es


def agent(prompt: str, history: list[tuple[str, str]]) -> str:
    return f"Reply {len(history) + 1} of this session, to: {prompt}"


def answer_what_waits(es: hermes_es.Connection) -> None:
    while turn := es.turns.next():
        try:
            reply = agent(turn.prompt, es.turns.history(turn.id))
        except Exception as error:  # noqa: BLE001  the user is told, and the queue moves on
            ended = es.turns.fail(turn.id, str(error))
        else:
            ended = es.turns.complete(turn.id, reply)
        if ended.text and turn.address:
            print(f"to {turn.address.chat_id}: {ended.text}", flush=True)


with hermes_es.connect() as es:
    answer_what_waits(es)
    for line in sys.stdin:
        chat, _, text = line.partition(":")
        try:
            receipt = es.queue.send(text.strip(), platform="example", chat_id=chat)  # on disk from here on
        except hermes_es.Refused as refusal:
            print(f"to {chat.strip()}: {refusal}", flush=True)
            continue
        if reply := es.queue.get(receipt.id).reply:  # a slash command is answered at once
            print(f"to {chat}: {reply}", flush=True)
        answer_what_waits(es)
