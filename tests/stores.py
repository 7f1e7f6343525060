"""Real servers of object storage, each behind a relay that counts its requests and can turn some away."""

import contextlib
import json
import select
import socket
import socketserver
import sys
import threading
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pyarrow import fs

from processes import Running, listens
from uncap.cluster.storage import Location

S3_PORT, GCS_PORT = 8333, 9023
S3_KEYS = {"AWS_ACCESS_KEY_ID": "test-id", "AWS_SECRET_ACCESS_KEY": "test-secret"}
BEHIND = 1
"""A server's port is this far above its relay's."""


class Request(NamedTuple):
    client: str
    method: str
    path: str


class _Relaying(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            start = b""
            while b"\r\n\r\n" not in start:
                if not (more := self.request.recv(1 << 16)):
                    return
                start += more
            line, _, rest = start.partition(b"\r\n")
            method, path, _ = line.decode().split()
            request = Request(self.client_address[0], method, unquote(path))
            if status := self.server.refusal(request):
                self.server.refused.append(request)
                self.request.sendall(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
                while self.request.recv(1 << 16):
                    pass
            else:
                self.server.passed.append(request)
                self._pass_on(line + b"\r\nConnection: close\r\n" + rest)

    def _pass_on(self, start):
        with socket.create_connection(("127.0.0.1", self.server.server_address[1] + BEHIND)) as behind:
            behind.sendall(start)
            while True:
                for source in select.select([self.request, behind], [], [])[0]:
                    if not (data := source.recv(1 << 20)):
                        return
                    (behind if source is self.request else self.request).sendall(data)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    block_on_close, request_queue_size = False, 128

    def __init__(self, port):
        super().__init__(("0.0.0.0", port), _Relaying)
        self.passed, self.refused, self.refusal = [], [], lambda _: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @contextlib.contextmanager
    def refusing(self, which, status=503):
        """uncap tries such a request again, and so stays where it is until the test has done its part."""
        self.passed, self.refused, self.refusal = [], [], lambda request: which(request) and status
        try:
            yield self
        finally:
            self.refusal = lambda _: None


class _Store(contextlib.ExitStack):
    def upload(self, source, name):
        place = Location.of(f"{self.bucket}/{name}")
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if file.is_file():
                (place / str(file.relative_to(source)) if source.is_dir() else place).write(file.read_bytes())
        return place


class S3(_Store):
    """SeaweedFS. Its gateway is a process of its own, so that it can go away and come back."""

    bucket = "s3://my-bucket"

    def __init__(self, folder):
        super().__init__()
        keys = dict(zip(("accessKey", "secretKey"), S3_KEYS.values(), strict=True))
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        self.folder, self.relay = folder, self.enter_context(Relay(S3_PORT))
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = [
            "-ip=127.0.0.1",
            "-filer",
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=64",
        ]
        server = self.enter_context(Running(["weed", "server", f"-dir={folder}", *options], folder / "server.log"))
        server.until(lambda: listens("127.0.0.1", 18888))
        self.start()
        fs.S3FileSystem(endpoint_override=f"http://127.0.0.1:{S3_PORT}", allow_bucket_creation=True).create_dir(
            "my-bucket"
        )

    def start(self):
        command = ["weed", "s3", "-filer=127.0.0.1:8888", f"-port={S3_PORT + BEHIND}", "-ip.bind=127.0.0.1"]
        self.gateway = self.enter_context(Running([*command, f"-config={self.folder}/s3.json"], self.folder / "s3.log"))
        self.gateway.until(lambda: listens("127.0.0.1", S3_PORT + BEHIND))


class Gcs(_Store):
    """gcp-storage-emulator. `account` is a made-up one, with which the client signs its own tokens and asks nobody."""

    bucket = "gs://my-bucket"

    def __init__(self, folder):
        super().__init__()
        self.relay = self.enter_context(Relay(GCS_PORT))
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": "service_account", "client_email": "test@example.org", "token_uri": "http://127.0.0.1:9/"}
        self.account = folder / "account.json"
        self.account.write_text(json.dumps(account | {"private_key_id": "1", "private_key": key.decode()}))
        options = ["--host=127.0.0.1", f"--port={GCS_PORT + BEHIND}", "--in-memory", "--default-bucket=my-bucket"]
        command = [sys.executable, Path(__file__).with_name("gcs_server.py"), "start", "--quiet", *options]
        server = self.enter_context(Running(command, folder / "server.log"))
        server.until(lambda: listens("127.0.0.1", GCS_PORT + BEHIND))
