"""The files in cluster/, against Ray's own schemas and Kubernetes'."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.runtime_env import RuntimeEnv
from ray.serve.schema import ServeDeploySchema

ROOT = Path(__file__).resolve().parents[2]
CLUSTERS = {"raycluster": None, "rayjob": "rayClusterSpec", "rayservice": "rayClusterConfig"}


def read(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def check_as_cluster_config(config):
    jsonschema.validate(config, json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text()))


def check_as_pod(template):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | template
    kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_manifest_has_valid_pods_and_gpu_workers_that_scale(name):
    spec = read(f"kubernetes/{name}.yaml")["spec"]
    spec = spec.get(CLUSTERS[name], spec)
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        check_as_pod(group["template"])
    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "uncap", "namespace": "a"}, "spec": spec})
    check_as_cluster_config(config)
    gpu = config["available_node_types"]["gpu"]
    assert gpu["resources"]["GPU"] == 1 and gpu["min_workers"] < gpu["max_workers"]
    assert spec["authOptions"] == {"mode": "token"}
    assert f"ray=={spec['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()


def test_the_validator_refuses_a_misspelt_field():
    with pytest.raises(kubernetes_validate.ValidationError):
        check_as_pod({"spec": {"containers": [{"name": "ray", "imag": "uncap"}]}})


def test_the_vm_file_the_serve_files_and_the_runtime_environments_are_valid(monkeypatch):
    monkeypatch.chdir(ROOT)
    check_as_cluster_config(read("vm.yaml"))
    for config in (read("serve.yaml"), yaml.safe_load(read("kubernetes/rayservice.yaml")["spec"]["serveConfigV2"])):
        assert ServeDeploySchema(**config).applications[0].import_path == "uncap.serve:app"
    inside = yaml.safe_load(read("kubernetes/rayjob.yaml")["spec"]["runtimeEnvYAML"])
    for environment in (read("job.yaml"), read("job-shipped.yaml"), inside):
        assert RuntimeEnv(**environment).env_vars()["PYTHONUNBUFFERED"] == "1"


def test_a_shipped_job_installs_the_projects_dependencies():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = (ROOT / "cluster" / "requirements.txt").read_text().splitlines()[1:]
    assert listed == [line.partition(">")[0] if line.startswith("ray") else line for line in wanted]


@pytest.mark.slow
def test_the_dockerfiles_commands_run(uncap_says):
    text = (ROOT / "cluster" / "Dockerfile").read_text()
    exec(shlex.split(re.search(r"^RUN (python .*)", text, re.MULTILINE)[1])[2], {})
    said = uncap_says(*json.loads(re.search(r"^CMD (.*)", text, re.MULTILINE)[1])[1:])
    assert said.status == 0 and "owlvit-base-patch32 is downloaded" in said.out and "-224 is downloaded" in said.out
