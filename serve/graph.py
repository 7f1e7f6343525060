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
from uncap.models.detected.detectors.base import DetectorConfig
from uncap.models.vision.base import Role, VisionIdentity
from uncap.models.vision_models import identify, kind_of
from uncap.pipelines.caption.hub import is_hub_name, model_at
from uncap.pipelines.stored.bundles import find_bundle, read_bundle, vision_of
from uncap.serve.config import Arguments
from uncap.serve.deployments import Captioner, Ingress, Vision
from uncap.serve.guards import Gate
from uncap.serve.schemas import Wanted


@dataclass(frozen=True)
class Plan:
    """An application's checked arguments. vision: the models that its bundles share. wanted: each bundle's."""

    arguments: Arguments
    bundles: dict[str, Location]
    vision: list[VisionIdentity]
    wanted: dict[str, Wanted]
    gate: Gate

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Plan":
        arguments = Arguments.of(given)
        check_precision(arguments.precision)
        gate, settings = Gate.of(arguments.keys_file, arguments.allow_anyone), arguments.settings
        bundles = {name: find_bundle(model_at(place)) for name, place in arguments.models.items()}
        copies: dict[Role, str | None] = {"detector": settings.detector.weights, "encoder": settings.encoder.weights}
        vision: list[VisionIdentity] = []

        def number_of(model: VisionIdentity) -> int:
            if not any(map(model.same_as, vision)):
                kind_of(model).locate(model)
                vision.append(model)
            return next(number for number, other in enumerate(vision) if model.same_as(other))

        wanted = {}
        for name, place in bundles.items():
            needed = vision_of(read_bundle(place), copies)
            models = tuple(map(number_of, needed.values()))
            names = settings.serve.regions and "detector" not in needed
            namer = number_of(identify(DetectorConfig(weights=settings.detector.weights))) if names else None
            wanted[name] = Wanted(models, namer)
        return cls(arguments, bundles, vision, wanted, gate)

    def vision_for(self, name: str) -> list[VisionIdentity]:
        return [self.vision[number] for number in self.wanted[name].models]

    @property
    def without_detector(self) -> frozenset[str]:
        """The models that have no regions to give."""
        return frozenset(
            name
            for name, wanted in self.wanted.items()
            if wanted.namer is None and all(kind_of(model).role != "detector" for model in self.vision_for(name))
        )

    def bind(self, nodes: list[Node]) -> Any:
        settings = self.arguments.settings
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
                max_ongoing_requests=3 * batch,  # One batch gathers, one runs, and one may be captioned.
                autoscaling_config=scaling | {"target_ongoing_requests": batch, "upscale_delay_s": 10},
                max_surge_percent=100,
                health_check_period_s=2,
            )

        # A detector reserves under half of the cores that it uses, so that on a laptop its successor can start
        # beside it during an update. The most replicas are counted by the cores used.
        detector = deployment(Vision, "detector", 0.4 * threads, share, config.batch)
        captioners, beside = {}, dict[str, Any]()
        for name, place in self.bundles.items():
            address = given if is_hub_name(given := self.arguments.models[name]) else place.address
            bundle = {name: (address, [model.model_dump() for model in self.vision_for(name)])}
            # One GPU keeps many captioners busy, so there they stay apart.
            if name in self.without_detector and not share and not config.captioner_gpus:
                beside |= bundle
            else:
                title, batch = "captioner-" + re.sub(r"[^\w.-]", "-", name), 4 * config.batch
                captioner = deployment(Captioner, title, 0, config.captioner_gpus, batch)
                captioners[name] = captioner.bind(bundle, batch, config.reload_seconds)
        ingress = serve.deployment(
            Ingress,
            name="ingress",
            ray_actor_options={"num_cpus": 0},
            max_ongoing_requests=100_000,  # It refuses work by itself, with Retry-After.
            max_surge_percent=100,
            graceful_shutdown_timeout_s=config.timeout_seconds,
        )
        models = [model.model_dump() for model in self.vision]
        extracting = detector.bind(models, list(self.wanted.values()), beside, self.arguments, threads)
        return ingress.bind(extracting, captioners, self.wanted, self.without_detector, self.arguments, self.gate)


def build(arguments: Mapping[str, Any]) -> Any:
    # `serve run IMPORT_PATH` builds the application before it connects.
    nodes = nodes_of(Cluster()) if ray.is_initialized() else [Node(os.cpu_count() or 1, 0, 0)]
    return Plan.of(arguments).bind(nodes)
