"""A small HTTP server on a free loopback port."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Exchange(BaseHTTPRequestHandler):
    """One request, and the means to reply to it."""

    def serve(self):
        length = int(self.headers.get("content-length", 0))
        with contextlib.suppress(ConnectionError):
            self.body = self.rfile.read(length)
            if len(self.body) == length:  # or its sender was killed
                self.server.answer(self)

    do_GET = do_POST = serve

    def reply(self, status, body, headers=None):
        if not isinstance(body, bytes):
            body, headers = (
                json.dumps(body).encode(),
                {"content-type": "application/json", **(headers or {})},
            )
        self.begin(status, {"content-length": len(body), **(headers or {})})
        self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


class LoopbackServer:
    """An HTTP server that calls `answer(exchange)` for each request."""

    def __init__(self, answer, tls=None):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Exchange)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.answer = answer
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
