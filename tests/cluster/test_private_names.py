"""What uncap does once Ray or torch has changed a private name."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from uncap.cluster import private_ray
from uncap.cluster.errors import Unavailable
from uncap.models.core import private_torch

ROOT = Path(__file__).parents[2]


def test_no_other_module_uses_a_private_name():
    private = re.compile(r"\b(ray|torch)(\.\w+)*\._[a-zA-Z]|torch\.ops\.|\._ot_")
    files = [
        file for part in ("models", "pipelines", "cluster", "serve", "tune") for file in (ROOT / part).rglob("*.py")
    ]
    assert {file.name for file in files if private.search(file.read_text())} == {"private_ray.py", "private_torch.py"}


def test_nothing_starts_without_the_names_that_keep_it_on_loopback(monkeypatch):
    monkeypatch.delattr("ray.serve._private.replica.add_port_to_grpc_server")
    monkeypatch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER")
    with pytest.raises(Unavailable, match="replicas on loopback"):
        private_ray.keep_replica_on_loopback()
    with pytest.raises(Unavailable, match="cluster on loopback"), private_ray.node_on_loopback():
        pass


@pytest.mark.parametrize(("host", "passes"), [("127.0.0.1", True), ("0.0.0.0", False)])
def test_a_replica_that_listens_beyond_loopback_is_unhealthy(host, passes):
    code = (
        "import socket; from uncap.cluster.private_ray import require_loopback;"
        f"held = socket.create_server(({host!r}, 0)); require_loopback()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode == 0, f"listens on {host}" in done.stderr) == (passes, not passes)


def test_without_torchs_private_kernels_the_public_ones_are_used(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    monkeypatch.delattr(torch.cpu, "_is_amx_tile_supported")
    assert not private_torch.cpu_has_amx()
    assert private_torch.packed_linear(torch.ones(4, 4), torch.ones(4)) is None and not private_torch.cpu_has_bf16()
