"""An HTTP server on loopback that answers as a provider would, or by script."""

import json
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

API_KEY = "secret_Zq7Kx0pLm3Vb9Tn5Rw2Yc8Hd4Fg6Js1A"
EMAILIT = "django_idemmail.transports.emailit.EmailBackend"
FRONTMAIL = "django_idemmail.transports.frontmail.EmailBackend"


@dataclass
class Request:
    path: str
    headers: Message
    body: bytes
    port: int

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def key(self):
        return self.headers["Idempotency-Key"]


def reply(status, body=b"", content_type="application/json", **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()

    def answer(handler):
        handler.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.send_header("Content-Length", str(len(data)))
        handler.end_headers()
        handler.wfile.write(data)

    return answer


def page(status):
    return reply(status, b"<html><h1>Something broke</h1></html>", "text/html")


def drop(handler):
    handler.close_connection = True


def endless(start, chunk, pause=0):
    """Write until the client hangs up."""

    def answer(handler):
        handler.close_connection = True
        with suppress(OSError):
            handler.wfile.write(start)
            while True:
                handler.wfile.write(chunk)
                time.sleep(pause)
        handler.server.hung_up.set()

    return answer


def accept(handler):
    request, number = handler.received, len(handler.server.requests)
    if request.path.endswith("/send-batch"):
        indexes = range(len(request.json["messages"]))
        results = [{"index": index, "message_id": f"msg_{index}"} for index in indexes]
        return reply(200, {"results": results})(handler)
    return reply(201, {"id": f"em_{number}", "message_id": f"msg_{number}"})(handler)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.received = Request(self.path, self.headers, body, self.client_address[1])
        self.server.requests.append(self.received)
        script = self.server.script
        (script.popleft() if script else self.server.otherwise)(self)

    do_GET = do_POST

    def log_message(self, *args):
        pass


class Provider(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = deque()
        self.otherwise = accept
        self.hung_up = threading.Event()
        self._connections = []

    def answer(self, *answers):
        self.script.extend(answers)

    @property
    def keys(self):
        return [request.key for request in self.requests]

    def service(self, backend=EMAILIT, **options):
        return {
            "BACKEND": backend,
            "OPTIONS": {"api_key": API_KEY, "base_url": self.url, **options},
        }

    def process_request(self, request, client_address):
        self._connections.append(request)
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()
        for connection in self._connections:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
