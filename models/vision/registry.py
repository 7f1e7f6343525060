"""The vision models, by name."""

import json
from collections.abc import Sequence
from typing import TypeVar

import torch

from uncap.models.core.config import refuse_unknown
from uncap.models.core.devices import best_device
from uncap.models.core.errors import InputError
from uncap.models.core.weights import fetch
from uncap.models.vision.base import VisionIdentity, VisionModel
from uncap.models.vision.detectors.base import Detector, DetectorConfig
from uncap.models.vision.detectors.detectron import Detectron
from uncap.models.vision.detectors.detr import Detr
from uncap.models.vision.detectors.imported import Imported
from uncap.models.vision.detectors.owlvit import OwlVit
from uncap.models.vision.encoders.base import Encoder, EncoderConfig
from uncap.models.vision.encoders.clip import Clip
from uncap.models.vision.encoders.siglip import Siglip

V = TypeVar("V", bound=VisionModel)

VISION_MODELS: dict[str, type[VisionModel]] = {
    "owlvit": OwlVit,
    "detr": Detr,
    "detectron2": Detectron,
    "imported": Imported,
    "siglip": Siglip,
    "clip": Clip,
}
"""An encoder's name is the `model_type` of its config.json."""


def kinds_of(base: type[V]) -> dict[str, type[V]]:
    return {name: kind for name, kind in VISION_MODELS.items() if issubclass(kind, base)}


def kind_of(identity: VisionIdentity) -> type[VisionModel]:
    if identity.name not in VISION_MODELS:
        raise InputError(f"this uncap does not know the vision model {identity.name}. Upgrade uncap.")
    return VISION_MODELS[identity.name]


def options_for(identity: VisionIdentity) -> str:
    return kind_of(identity).options(identity)


def back_end(name: str) -> type[Detector]:
    detectors = kinds_of(Detector)  # type: ignore[type-abstract]
    if name not in detectors:
        raise refuse_unknown("detector", name, list(detectors))
    return detectors[name]


def identify(config: DetectorConfig, classes: Sequence[str] = ()) -> VisionIdentity:
    return back_end(config.name).identify(config, classes)


def identify_encoder(config: EncoderConfig) -> VisionIdentity:
    """Downloads the weights if need be, but does not load them."""
    weights, encoders = config.weights or Encoder.default_weights, kinds_of(Encoder)  # type: ignore[type-abstract]
    name = json.loads((fetch(weights, ("config.json",))[0] / "config.json").read_bytes()).get("model_type")
    if name not in encoders:
        raise InputError(
            f"{weights} holds a {name} model, which is no encoder that uncap can run. "
            f"Give --encoder a model of the type {' or '.join(encoders)}, as transformers saves it."
        )
    return encoders[name].identify(name, weights)


def load_vision(identity: VisionIdentity, precision: str = "auto", device: torch.device | None = None) -> VisionModel:
    return kind_of(identity)(identity, precision, device or best_device())


def load_detector(identity: VisionIdentity, precision: str = "auto", device: torch.device | None = None) -> Detector:
    return back_end(identity.name)(identity, precision, device or best_device())


def load_encoder(identity: VisionIdentity, precision: str = "auto", device: torch.device | None = None) -> Encoder:
    encoder = load_vision(identity, precision, device)
    assert isinstance(encoder, Encoder)
    return encoder
