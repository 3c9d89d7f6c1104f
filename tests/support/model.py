"""A scripted OpenAI-compatible model server on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Loopback:
    """An HTTP server that lives for one `with`. `post` is given the request's handler and its JSON body."""

    def __enter__(self):
        outer = self
        self.closing = threading.Event()
        """What a script that never answers waits for."""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                with suppress(ConnectionError):  # tests kill clients
                    outer.post(self, json.loads(body or "{}"))

            def reply(self, status, body, kind="application/json"):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


def said(request, role="user"):
    """The texts of one role in a request's body, oldest first."""
    return [message.get("content") or "" for message in request["messages"] if message["role"] == role]


def tool_call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}


def chunk(delta=None, finish=None, **fields):
    """One event of a stream."""
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    return f"data: {json.dumps({'id': 'c', 'object': 'chat.completion.chunk', 'choices': choices, **fields})}\n\n"


class Model(Loopback):
    """`script` is given each request's body, in a thread of its own, and may block. What it returns is the answer:

    text, or a `tool_call`   the model says that, streamed or not as asked, using 11 tokens in and 7 out
    a number                 that HTTP status, with an error
    (status, body)           that response
    a list or a generator    the raw pieces of a stream

    `requests` has each body, with its headers under "headers".
    """

    def __init__(self):
        self.requests = []
        self.script = lambda request: f"You said: {said(request)[-1]}"

    @property
    def url(self):
        return f"{self.address}/v1"

    def post(self, http, body):
        if not http.path.endswith("/chat/completions"):
            return http.reply(404, {})
        self.requests.append({**body, "headers": http.headers})
        answer = self.script(body)
        if isinstance(answer, int):
            answer = (answer, {"error": {"message": "scripted failure"}})
        if isinstance(answer, tuple):
            return http.reply(*answer)
        if isinstance(answer, str | dict):
            message = {"role": "assistant", **({"content": answer} if isinstance(answer, str) else answer)}
            finish = "stop" if isinstance(answer, str) else "tool_calls"
            usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
            if not body.get("stream"):
                choices = [{"index": 0, "message": message, "finish_reason": finish}]
                return http.reply(200, {"id": "c", "object": "chat.completion", "choices": choices, "usage": usage})
            answer = [chunk(message), chunk(finish=finish), chunk(choices=[], usage=usage), "data: [DONE]\n\n"]
        http.reply(200, "", "text/event-stream")
        for piece in answer:
            http.wfile.write(piece.encode())
        return None
