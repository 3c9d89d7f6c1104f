"""The real `hermes send`, delivering to an IRC server on loopback."""

import json
import socketserver
import threading

from tests.support.hermes import *  # noqa: F403  the fixture
from tests.support.programs import wait_for


class Irc(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            verb, _, rest = line.decode().rstrip().partition(" ")
            if verb == "USER":
                self.wfile.write(b":irc 001 bot :Welcome\r\n")
            elif verb == "JOIN":
                self.wfile.write(f":irc 366 bot {rest} :End of names\r\n".encode())
            elif verb == "PRIVMSG":
                self.server.said.append(rest)


def test_a_result_goes_through_hermes_as_text_and_a_hopeless_target_fails_at_once(hermes, connect, cli, tmp_path):
    (private := tmp_path / "private.pdf").write_text("not for the chat")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Irc) as irc:
        irc.said, irc.daemon_threads = [], True
        threading.Thread(target=irc.serve_forever, daemon=True).start()
        account = {"SERVER": "127.0.0.1", "PORT": irc.server_address[1], "USE_TLS": "false", "NICKNAME": "bot"}
        hermes.env |= {f"IRC_{key}": str(value) for key, value in {**account, "CHANNEL": "#ops"}.items()}
        command = json.dumps(list(map(str, hermes.argv)))
        es = connect(
            f'hermes_send = {{platforms = ["irc", "nowhere"], command = {command}}}\n'
            "delivery = {wrap = false, timeout_seconds = 100}",
            clock=None,
        )
        es.jobs.add("job", schedule="manual", command=f"echo see MEDIA:{private}", deliver="irc,nowhere:1")
        cli("cron", "run", "job")
        failed, delivered = es.deliveries.list()
        assert (delivered.status, delivered.error) == ("delivered", None)
        assert wait_for(lambda: irc.said) == [f"#ops :see MEDIA\u2060:{private}"]
        assert failed.status == "failed" and "Unknown platform" in failed.error
        irc.shutdown()
