"""Ray Serve's own command line, with the YAML file that the project ships."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import ray
import yaml

from processes import free_port, is_ready, under_load, wait_for
from world import encoded, ending_in, picture

pytestmark = pytest.mark.slow


def test_it_deploys_and_another_bundle_is_rolled_out_with_no_failed_request(cluster, tiny, tmp_path):
    config = yaml.safe_load((Path(__file__).parents[2] / "cluster" / "serve.yaml").read_text())
    config["http_options"]["port"] = port = free_port()
    url, address = f"http://127.0.0.1:{port}", ray.get_runtime_context().gcs_address

    def deploy(stop, name):
        config["applications"][0]["args"]["models"]["default"] = str(ending_in(stop, tiny.model, tmp_path / name))
        (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
        command = [Path(sys.executable).with_name("serve"), "run", tmp_path / "serve.yaml", "--non-blocking"]
        subprocess.run([*command, "--address", address], check=True)

    def ask():
        return httpx.post(f"{url}/v1/captions", content=encoded(picture(0)), timeout=150, trust_env=False)

    deploy(".", "old")
    wait_for(lambda: is_ready(url))
    with under_load(ask, clients=1) as responses:
        assert responses[-1].json()["results"][0]["caption"].endswith(".")
        deploy("!", "new")
        wait_for(
            lambda: responses[-1].status_code != 200 or responses[-1].json()["results"][0]["caption"].endswith("!")
        )
    assert {response.status_code for response in responses} == {200}
