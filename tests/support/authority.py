"""An RFC 3161 authority on loopback, answered by `openssl ts`.

with authority(tmp_path) as tsa:
    tsa.url, tsa.root (a PEM file), tsa.requests (the headers of each)
"""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

CONFIG = """
[req]
distinguished_name = subject
[subject]
[root]
basicConstraints = critical, CA:true
keyUsage = keyCertSign
[signer]
extendedKeyUsage = critical, timeStamping
[tsa]
default_tsa = stamps
[stamps]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
"""
KEYS = {"ec": "ec -pkeyopt ec_paramgen_curve:P-256", "rsa": "rsa:2048"}


class Authority:
    """`sends_root` adds the root to each token; public authorities differ in this."""

    def __init__(self, folder, key="ec", sends_root=False):
        if not shutil.which("openssl"):
            pytest.skip("needs openssl")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.root, self.requests = folder, folder / "root.pem", []
        self.sends_root = sends_root
        (folder / "openssl.cnf").write_text(CONFIG)
        for name, issuer in ("root", ""), ("signer", "-CA root.pem -CAkey root.key"):
            self.openssl(
                f"req -x509 -config openssl.cnf -newkey {KEYS[key]} -nodes -subj /CN=test-{name} "
                f"-extensions {name} -keyout {name}.key -out {name}.pem {issuer}"
            )

    def openssl(self, arguments, given=b""):
        command = ["openssl", *arguments.split()]
        done = subprocess.run(command, cwd=self.folder, input=given, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def reply(self, query):
        """The HTTP status and body. Tests replace it to make the authority misbehave."""
        (self.folder / "query.tsq").write_bytes(query)
        chain = "-chain root.pem" if self.sends_root else ""
        return 200, self.openssl(f"ts -reply -config openssl.cnf -queryfile query.tsq {chain}")


@contextmanager
def authority(folder, **options):
    tsa = Authority(folder / "authority", **options)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            tsa.requests.append(dict(self.headers))
            status, body = tsa.reply(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            self.send_header("Content-Type", "application/timestamp-reply")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        tsa.url = f"http://127.0.0.1:{server.server_port}/"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield tsa
        finally:
            server.shutdown()
            thread.join()
