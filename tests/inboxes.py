"""A mail server and a webhook receiver on loopback."""

import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer

from aiosmtpd.controller import Controller


@dataclass
class Inbox:
    port: int = 0
    received: list = field(default_factory=list)  # (recipients, mail), or a webhook's JSON
    refuse_next: int = 0
    refused: set = field(default_factory=set)  # recipients

    def refuses(self):
        self.refuse_next -= 1
        return self.refuse_next >= 0

    async def handle_DATA(self, server, session, envelope):
        if self.refuses() or self.refused & set(envelope.rcpt_tos):
            return "451 try later"
        mail = message_from_bytes(envelope.content, policy=policy.default)
        self.received.append((envelope.rcpt_tos, mail))
        return "250 OK"

    @property
    def server(self):
        """The value of `notify.mail`."""
        return {"host": "127.0.0.1", "port": self.port, "tls": "none", "from": "gpus@example.org"}


@contextmanager
def mail_server(**settings):
    """`settings` are those of aiosmtpd."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        inbox = Inbox(probe.getsockname()[1])
    controller = Controller(
        inbox,
        hostname="127.0.0.1",
        port=inbox.port,
        server_hostname="test",
        ready_timeout=60,
        **settings,
    )
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()


@contextmanager
def webhook_server():
    inbox = Inbox()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            refused = inbox.refuses()
            if not refused:
                inbox.received.append(body)
            self.send_response(503 if refused else 200)
            self.end_headers()
            self.wfile.write(self.path.encode() if refused else b"ok")

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        inbox.port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield inbox
        finally:
            server.shutdown()
