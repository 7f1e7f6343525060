"""AdamW, and Muon (Jordan et al., 2024) for some of the matrices.

torch's optimiser classes import its compiler, which takes seconds in every worker. Its Muon also works only in bf16,
which a processor without that emulates slowly.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_QUINTIC = (3.4445, -4.7750, 2.0315)
_ROUNDS = 3
_ADAM_SIZE = 0.2  # The root mean square of an update of Adam's, so that one rate serves both (Liu et al., 2025).


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the smallest singular values near one, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T.contiguous()).T
    first, third, fifth = _QUINTIC
    gram = matrix @ matrix.T
    # This bounds the largest singular value more closely than the matrix's own norm, which saves a round.
    bound = torch.linalg.vector_norm(gram, dtype=torch.float32).clamp(min=1e-30)
    matrix, gram = matrix * bound.rsqrt(), gram / bound
    for done in range(_ROUNDS):
        gram = matrix @ matrix.T if done else gram
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix


class Optimiser:
    """Only matrices decay. `state` is what a checkpoint holds, each tensor under its weight's number and its name."""

    def __init__(
        self,
        weights: Iterable[Tensor],
        by_muon: Iterable[Tensor],
        momentum: float,
        weight_decay: float,
        dtype: torch.dtype,
    ) -> None:
        """`by_muon` are some of the `weights`, and `dtype` is that of Muon's products."""
        self._weights, self._by_muon = sorted(weights, key=lambda weight: weight.ndim <= 1), set(by_muon)
        self._momentum, self._weight_decay, self._dtype = momentum, weight_decay, dtype
        self.state: dict[str, Tensor] = {}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.state = {name: value.to(self._weights[0].device, copy=True) for name, value in state.items()}

    def _kept(self, number: int, name: str) -> Tensor:
        if (key := f"{number}.{name}") not in self.state:
            weight = self._weights[number]
            self.state[key] = weight.new_zeros(() if name == "step" else weight.shape)
        return self.state[key]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        by_adam: dict[float, list[tuple[Tensor, ...]]] = {}
        for number, weight in enumerate(self._weights):
            if weight.grad is None:
                continue
            if weight in self._by_muon:
                mean = self._kept(number, "exp_avg").lerp_(weight.grad, 1 - self._momentum)
                update = orthogonalised(weight.grad.lerp(mean, self._momentum).to(self._dtype))
                size = _ADAM_SIZE * max(weight.shape) ** 0.5
                weight.mul_(1 - rate * self._weight_decay).add_(update, alpha=-rate * size)
            else:
                kept = (self._kept(number, name) for name in ("exp_avg", "exp_avg_sq", "step"))
                by_adam.setdefault(self._weight_decay * (weight.ndim > 1), []).append((weight, weight.grad, *kept))
        for decay, group in by_adam.items():
            weights, gradients, means, squares, steps = map(list, zip(*group, strict=True))
            adamw(
                weights,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=self._momentum,
                beta2=0.999,
                lr=rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )
