"""A loopback web server for files in memory, and enough of the Hub's API to serve a data set."""

import hashlib
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0ffee" * 6 + "0123"


class Files(BaseHTTPRequestHandler):
    """Serves `server.files`: by path, the content or a status."""

    def do_GET(self):
        url = urlsplit(self.path)
        self.server.requests.append((self.command, self.path, self.headers.get("Authorization")))
        self.reply(self.server.files.get(unquote(url.path), 404))

    do_HEAD = do_GET

    def reply(self, body, headers=None):
        status, body = (body, b"") if isinstance(body, int) else (200, body)
        self.send_response(status)
        usual = {"Content-Length": len(body), "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        for name, value in (usual | (headers or {})).items():
            if name not in self.server.without:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub(Files):
    """Serves `server.files`: by repository and then by path, the content or just a size."""

    def do_GET(self):
        parts = unquote(urlsplit(self.path).path).removeprefix("/api").split("/")[2:]
        name, (verb, _, *inner) = "/".join(parts[:2]), parts[2:] or ["revision", "main"]
        files, path = self.server.files.get(name), "/".join(inner)
        if files is None:
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        if verb == "resolve" and path in files:
            return self.reply(files[path], {"X-Repo-Commit": COMMIT})
        if verb == "revision":
            return self.reply(json.dumps({"id": name, "sha": COMMIT}).encode())
        if verb == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.reply(_listing(files, [path for path in files if path in asked]))
        if verb == "tree" and not path:
            return self.reply(_listing(files, files))
        return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})

    do_HEAD = do_POST = do_GET


def _listing(files, paths):
    sizes = {path: body if isinstance(body, int) else len(body) for path, body in files.items()}
    entries = [{"type": "file", "path": path, "size": sizes[path], "oid": COMMIT} for path in paths]
    return json.dumps(entries).encode()


@contextmanager
def serving(files, handler=Files):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.files, server.requests, server.without = files, [], set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def dead_address(listening=False):
    """A port of our own that refuses connections, or takes them and says nothing."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        yield f"127.0.0.1:{held.getsockname()[1]}"
