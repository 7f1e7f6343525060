"""What the training loop asks of any network."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from uncap.models.examples import Batch
from uncap.models.regions import Bank, Regions
from uncap.models.scenes import Scenes


class Learner(nn.Module, ABC):
    feature_mean: Tensor
    feature_deviation: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_deviation", torch.ones(()))

    def adapt(self, bank: Bank) -> None:
        """Detectors' features differ in scale by orders of magnitude; one learning rate has to serve them all."""
        if len(bank):
            features = bank[torch.arange(0, len(bank), len(bank) // 20_000 + 1)].features.double()
            self.feature_mean.copy_(features.mean(dim=0))
            self.feature_deviation.copy_(features.var(dim=0, correction=0).mean().sqrt().clamp(min=1e-3))

    def standard_features(self, regions: Regions) -> Tensor:
        return (regions.features - self.feature_mean) / self.feature_deviation

    @abstractmethod
    def loss(self, network: nn.Module, batch: Batch, smoothing: float) -> Tensor:
        """Summed over the batch's targets. `network` is this one, perhaps wrapped for several workers."""

    def side_loss(self, scenes: Scenes) -> Tensor | None:
        """(batch,): whatever else is learned from the same batches, and is not reported."""
        return None
