"""The transformer layers of OWL-ViT's image tower, straight from the published tensors."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.vision.int8 import Int8Linear, quantise

Tensors = Mapping[str, Tensor]
_Step = Callable[[Tensor], Tensor]

_STEPS = ("attend", "mix", "up", "down")
_GELU = 1.702
_EXACT = "0.down"  # Its input has such outliers that, in 8 bits, it would make over half of the whole tower's error.


def _folded(tensors: Tensors, layer: int) -> dict[str, tuple[Tensor, Tensor]]:
    """A layer's four weights and biases, which take in its norms' gains, and make its quick GELU a SiLU."""

    def linear(*names: str) -> tuple[Tensor, Tensor]:
        weights, biases = ([tensors[f"{layer}.{name}.{kind}"] for name in names] for kind in ("weight", "bias"))
        return torch.cat(weights).float(), torch.cat(biases).float()

    def after_norm(norm: str, factor: float, *names: str) -> tuple[Tensor, Tensor]:
        (gain, shift), (weight, bias) = linear(norm), linear(*names)
        bias = factor * (bias + weight @ shift)
        return weight.mul_(factor * gain), bias

    down, down_bias = linear("mlp.fc2")
    return {
        "attend": after_norm("layer_norm1", 1, *(f"self_attn.{part}_proj" for part in "qkv")),
        "mix": linear("self_attn.out_proj"),
        "up": after_norm("layer_norm2", _GELU, "mlp.fc1"),
        "down": (down.div_(_GELU), down_bias),
    }


def quantised(tensors: Tensors, layers: int) -> dict[str, Tensor]:
    """The layers in 8 bits, for states that are centred and then turned by `rotation`.

    A few channels of the states are far larger than the rest, and would take all the levels. A random rotation
    spreads them over all channels, and costs nothing once it is part of the weights (Ashkboos et al., QuaRot).
    """
    width = len(tensors["0.layer_norm1.weight"])
    rotation = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0))).Q.contiguous()
    centring = rotation - rotation.mean(dim=0)
    made = {"rotation": centring}
    for layer in range(layers):
        for name, (weight, bias) in _folded(tensors, layer).items():
            if name in ("attend", "up"):
                weight = weight @ centring
            else:
                weight, bias = centring.T @ weight, bias @ centring
            step = f"{layer}.{name}"
            made[f"{step}.bias"] = bias
            if step == _EXACT:
                made[f"{step}.weight"] = weight
            else:
                made[f"{step}.levels"], made[f"{step}.scales"] = quantise(weight)
    return made


def _float_linear(weight: Tensor, bias: Tensor, rows: Tensor) -> Tensor:
    return functional.linear(rows.to(weight.dtype), weight, bias)


def _packed_linear(weight: Tensor, bias: Tensor, rows: Tensor) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows.to(bias.dtype), weight, bias, "none", [], "")
    return product


def _float_step(weight: Tensor, bias: Tensor) -> _Step:
    """On a CPU, oneDNN with weights laid out once: on AMD's AVX-512, torch's usual product has half its speed."""
    if weight.device.type == "cpu" and weight.dtype != torch.float16:
        with suppress(AttributeError, RuntimeError, TypeError):
            step = partial(_packed_linear, torch.ops.mkldnn._reorder_linear_weight(weight, 256), bias)
            step(weight[:1])
            return step
    return partial(_float_linear, weight, bias)


def _integer_step(made: Tensors, step: str) -> _Step:
    if step == _EXACT:
        return _float_step(made[f"{step}.weight"], made[f"{step}.bias"])
    return Int8Linear(*(made[f"{step}.{part}"] for part in ("levels", "scales", "bias")))


class Layers:
    """The states stay in fp32, whatever the layers compute in. They come out centred, as the next norm leaves them."""

    def __init__(self, layers: list[list[_Step]], heads: int, epsilon: float, rotation: Tensor | None) -> None:
        self._layers, self._heads, self._epsilon, self._rotation = layers, heads, epsilon, rotation

    @classmethod
    def in_floats(
        cls, tensors: Tensors, layers: int, heads: int, epsilon: float, dtype: torch.dtype, device: torch.device
    ) -> "Layers":
        steps: list[list[_Step]] = [
            [_float_step(*(t.to(device, dtype) for t in both)) for both in _folded(tensors, layer).values()]
            for layer in range(layers)
        ]
        return cls(steps, heads, epsilon, None)

    @classmethod
    def in_integers(cls, made: Tensors, layers: int, heads: int, epsilon: float) -> "Layers":
        """From what `quantised` made."""
        steps = [[_integer_step(made, f"{layer}.{name}") for name in _STEPS] for layer in range(layers)]
        return cls(steps, heads, epsilon, made["rotation"])

    def _norm(self, states: Tensor) -> Tensor:
        if self._rotation is None:
            return functional.layer_norm(states, states.shape[1:], eps=self._epsilon)
        power = torch.linalg.vector_norm(states, dim=1, keepdim=True).square_() / states.shape[1]
        return states * (power + self._epsilon).rsqrt_()

    def __call__(self, tokens: Tensor) -> Tensor:
        """(batch, n, width) -> the same."""
        states = tokens.flatten(0, 1).clone() if self._rotation is None else tokens.flatten(0, 1) @ self._rotation
        for attend, mix, up, down in self._layers:
            qkv = attend(self._norm(states)).view(*tokens.shape[:2], 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2])
            states += mix(mixed.transpose(1, 2).reshape(states.shape))
            states += down(functional.silu(up(self._norm(states)), inplace=True))
        return (states if self._rotation is None else states @ self._rotation.T).view_as(tokens)
