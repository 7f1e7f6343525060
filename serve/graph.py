"""Builds the application: checks its bundles, and sizes each deployment for the cluster."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray import serve

from uncap.cluster.connection import Cluster
from uncap.cluster.resources import Node, nodes_of
from uncap.cluster.storage import Location
from uncap.models.core.devices import check_precision
from uncap.models.core.errors import InputError
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision.registry import back_end
from uncap.pipelines.stored.bundles import detector_of, find_bundle, read_bundle
from uncap.serve.config import Arguments
from uncap.serve.deployments import Captioner, Detector, Ingress
from uncap.serve.guards import Gate


@dataclass(frozen=True)
class Plan:
    """An application's checked arguments."""

    arguments: Arguments
    bundles: dict[str, Location]
    detector: VisionIdentity
    gate: Gate

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Plan":
        arguments = Arguments.of(given)
        check_precision(arguments.precision)
        gate = Gate.of(arguments.keys_file, arguments.allow_anyone)
        bundles = {name: find_bundle(Location.of(place)) for name, place in arguments.models.items()}
        detectors = {at: detector_of(read_bundle(at), arguments.settings.detector.weights) for at in bundles.values()}
        (first, detector), *others = detectors.items()
        for other, its in others:
            if not its.same_as(detector):
                raise InputError(f"{first} needs {detector}, and {other} needs {its}. Serve them apart.")
        back_end(detector.name).locate(detector)
        return cls(arguments, bundles, detector, gate)

    def bind(self, nodes: list[Node]) -> Any:
        settings, identity = self.arguments.settings, self.detector.model_dump()
        config, gpus = settings.serve, sum(node.gpus for node in nodes)
        threads = config.detector_threads or min(4, *(node.cpus for node in nodes))
        share = (0.5 if gpus else 0) if config.detector_gpus is None else config.detector_gpus
        fitting = int(gpus / share) if share else sum(node.cpus // threads for node in nodes)

        def deployment(of: type, name: str, cpus: float, gpus: float, batch: int) -> Any:
            scaling = {"min_replicas": 1, "max_replicas": config.max_replicas or max(1, fitting)}
            return serve.deployment(
                of,
                name=name,
                ray_actor_options={"num_cpus": cpus, "num_gpus": gpus},
                max_ongoing_requests=2 * batch,  # The next batch gathers while one runs.
                autoscaling_config=scaling | {"target_ongoing_requests": batch, "upscale_delay_s": 10},
                max_surge_percent=100,
                health_check_period_s=2,
            )

        # A detector reserves under half of the cores that it uses, so that on a laptop its successor can start
        # beside it during an update. The most replicas are counted by the cores used.
        detector = deployment(Detector, "detector", 0.4 * threads, share, config.batch)
        captioners = {
            name: deployment(
                Captioner, "captioner-" + re.sub(r"[^\w.-]", "-", name), 0, config.captioner_gpus, 4 * config.batch
            ).bind(place.address, identity, 4 * config.batch, config.reload_seconds)
            for name, place in self.bundles.items()
        }
        ingress = serve.deployment(
            Ingress,
            name="ingress",
            ray_actor_options={"num_cpus": 0},
            max_ongoing_requests=100_000,  # It refuses work by itself, with Retry-After.
            max_surge_percent=100,
            graceful_shutdown_timeout_s=config.timeout_seconds,
        )
        detecting = detector.bind(identity, self.arguments.precision, settings.limits.megapixels, threads, config.batch)
        return ingress.bind(detecting, captioners, self.arguments, self.gate)


def build(arguments: Mapping[str, Any]) -> Any:
    # `serve run IMPORT_PATH` builds the application before it connects.
    nodes = nodes_of(Cluster()) if ray.is_initialized() else [Node(os.cpu_count() or 1, 0, 0)]
    return Plan.of(arguments).bind(nodes)
