"""A loopback HTTP server with scripted responses."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer


@dataclass
class Response:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    has_length: bool = True


class ScriptedServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responses = {}
        self.requested_paths = []

    def add_route(self, path, *responses):
        """Serve `responses` (bytes or `Response`) in order, repeating the last. Return the URL."""
        self.responses[path] = [Response(r) if isinstance(r, bytes) else r for r in responses]
        return self.url + path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        queue = self.server.responses.get(self.path, [Response(status=404)])
        response = queue.pop(0) if len(queue) > 1 else queue[0]
        headers = {"Content-Length": len(response.body)} if response.has_length else {}
        self.send_response(response.status)
        for name, value in (headers | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, *args):
        pass


@contextmanager
def run_server():
    with ScriptedServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
