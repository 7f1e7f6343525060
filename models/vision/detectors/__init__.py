"""The detector back ends, by name."""

from collections.abc import Sequence

import torch

from uncap.models.core.config import refuse_unknown
from uncap.models.core.devices import best_device
from uncap.models.vision.detectors.base import Detector, DetectorConfig, DetectorIdentity
from uncap.models.vision.detectors.detectron import Detectron
from uncap.models.vision.detectors.detr import Detr
from uncap.models.vision.detectors.imported import Imported
from uncap.models.vision.detectors.owlvit import OwlVit

DETECTORS: dict[str, type[Detector]] = {"owlvit": OwlVit, "detr": Detr, "detectron2": Detectron, "imported": Imported}


def back_end(name: str) -> type[Detector]:
    if name not in DETECTORS:
        raise refuse_unknown("detector", name, list(DETECTORS))
    return DETECTORS[name]


def identify(config: DetectorConfig, classes: Sequence[str] = ()) -> DetectorIdentity:
    return back_end(config.name).identify(config, classes)


def load_detector(identity: DetectorIdentity, precision: str = "auto", device: torch.device | None = None) -> Detector:
    return back_end(identity.name)(identity, precision, device or best_device())
