"""An S3 server, and Ray nodes that have a network stack and disks of their own. All of it inside a closed network."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from pyarrow import fs

from processes import Running, wait_for
from uncap.cluster.storage import Location

BRIDGE, S3_PORT = "10.77.0.1", 8333
PROGRAMS = Path(sys.executable).parent
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "test-id",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
}
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "test-token"}


def shell(script, *prefix):
    subprocess.run([*map(str, prefix), "sh", "-ec", script], check=True)


def open_network():
    links = json.loads(subprocess.check_output(["ip", "-json", "link"]))
    assert not any("UP" in link["flags"] for link in links), "run these tests with scripts/test-cluster"
    shell(f"ip link set lo up; ip link add hub type bridge; ip addr add {BRIDGE}/24 dev hub; ip link set hub up")


def listens(host, port):
    with contextlib.suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


class S3(contextlib.ExitStack):
    """The gateway is a process of its own, so that it can go away and come back."""

    def __init__(self, folder):
        super().__init__()
        keys = {"accessKey": ENVIRONMENT["AWS_ACCESS_KEY_ID"], "secretKey": ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        self.folder = folder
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
        fs.S3FileSystem(endpoint_override=ENVIRONMENT["AWS_ENDPOINT_URL"], allow_bucket_creation=True).create_dir(
            "my-bucket"
        )

    def start(self):
        command = ["weed", "s3", "-filer=127.0.0.1:8888", f"-port={S3_PORT}", "-ip.bind=0.0.0.0"]
        self.gateway = self.enter_context(Running([*command, f"-config={self.folder}/s3.json"], self.folder / "s3.log"))
        self.gateway.until(lambda: listens("127.0.0.1", S3_PORT))

    def upload(self, source, name):
        place = Location.of(f"s3://my-bucket/{name}")
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if file.is_file():
                (place / str(file.relative_to(source)) if source.is_dir() else place).write(file.read_bytes())
        return place


class Node(contextlib.ExitStack):
    """It sees the installed software, its own /mnt, where the detector is, and none of the tests' files."""

    def __init__(self, number, detector, hidden, logs):
        super().__init__()
        self.address, self.logs = f"10.77.0.{number}", logs
        self._holder = self.enter_context(Running(["unshare", "--net", "--mount", "sleep", "inf"], logs / "holder"))
        wait_for(lambda: Path(f"/proc/{self._holder.pid}/comm").read_text() == "sleep\n")
        self.inside = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount"]
        shell(
            f"ip link add to{number} type veth peer eth0 netns {self._holder.pid}; ip link set to{number} master hub up"
        )
        shell(
            f"ip link set lo up; ip addr add {self.address}/24 dev eth0; ip link set eth0 up;"
            f"mount -t tmpfs none /mnt; mount -t tmpfs none /dev/shm; cp -r '{detector}' /mnt/detector;"
            f"echo '{{}}' > /mnt/ray_bootstrap_config.yaml; mount -t tmpfs none '{hidden}'",
            *self.inside,
        )
        own = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), "/mnt")
        self.environment = TOKEN | own | {"AWS_ENDPOINT_URL": f"http://{BRIDGE}:{S3_PORT}"}

    def start_ray(self, *options):
        command = ["ray", "start", "--block", f"--node-ip-address={self.address}", "--num-cpus=1", *options]
        self.ray = self.enter_context(
            Running(
                [*self.inside, *command, "--object-store-memory=200000000"],
                self.logs / self.address,
                env=self.environment | {"PYTHONUNBUFFERED": "1"},
            )
        )
        self.ray.until(lambda: "Ray runtime started" in self.ray.log.read_text())

    @contextlib.contextmanager
    def without(self, folder):
        shell(f"mount -t tmpfs none '{folder}'", *self.inside)
        try:
            yield
        finally:
            shell(f"umount --lazy '{folder}'", *self.inside)


def shards_of(store):
    return {name for name in (store / "shards").children() if name.endswith(".parquet")}


def step_of(run):
    with contextlib.suppress(FileNotFoundError):
        for key in (run / "checkpoints").children():
            return json.loads((run / "checkpoints" / key / "status.json").read())["step"]
    return 0


def assert_whole(place, names, finished=()):
    """Each image is in the store or the ledger once, the folder holds nothing else, and `finished` shards stayed."""
    from uncap.pipelines.stored.store import Store, read_shard

    store = Store.open(place)
    rows = [row.id for shard in store.shards for row in read_shard(place, shard)]
    assert sorted([*rows, *store.ledger]) == sorted(names)
    assert set(finished) <= set(store.shards) == set((place / "shards").listing())
    return store
