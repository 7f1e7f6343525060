"""The transformer layers that OWL-ViT, CLIP and SigLIP share, straight from the published tensors."""

import math
from collections.abc import Callable, Container, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.devices import for_changing_lengths
from uncap.models.core.int8 import Int8Linear, NormedInt8Linear, quantise
from uncap.models.core.private_torch import cpu_has_bf16, packed_linear
from uncap.models.encoders.merging import Merging

Tensors = Mapping[str, Tensor]
_Step = Callable[[Tensor], Tensor]

_STEPS = ("attend", "mix", "up", "down")
_ROTATED = ("attend", "up")
"""The steps that read the states, and so in 8 bits get rows that are near the standard normal."""
_MOST_ERROR = 0.06
_WIDEST_POWER = 100  # Of two. bf16 reaches 127 either way.
_QUICK_GELU = 1.702
_LEAST_GELU, _LEAST_SILU = -0.171, -0.279
_SLOPE = math.sqrt(8 / math.pi)


def _tanh_gelu(rows: Tensor) -> Tensor:
    """On a CPU it is written with a sigmoid: torch's tanh takes nearly three times as long."""
    if not rows.is_cpu or rows.dtype != torch.float32:
        return functional.gelu(rows, approximate="tanh")
    return torch.addcmul(rows.new_tensor(_SLOPE), rows, rows, value=0.044715 * _SLOPE).mul_(rows).sigmoid_().mul_(rows)


ACTIVATIONS: dict[str, _Step] = {
    "quick_gelu": partial(functional.silu, inplace=True),  # With its factor folded into the weights.
    "gelu": functional.gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
}


def activate(name: str, rows: Tensor) -> Tensor:
    """For rows of a layer whose weights have not been folded."""
    return functional.silu(rows * _QUICK_GELU) / _QUICK_GELU if name == "quick_gelu" else ACTIVATIONS[name](rows)


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    epsilon: float
    activation: str
    causal: bool = False

    def after(self, step: str) -> str | None:
        return self.activation if step == "up" else None

    def least(self, step: str) -> float | None:
        """The lowest value in a step's input, where there is one."""
        return (_LEAST_SILU if self.activation == "quick_gelu" else _LEAST_GELU) if step == "down" else None


def _folded(tensors: Tensors, layer: int, shape: Shape) -> dict[str, tuple[Tensor, Tensor]]:
    """A layer's four weights and biases, which take in its norms' gains, and make a quick GELU a SiLU."""

    def linear(*names: str) -> tuple[Tensor, Tensor]:
        weights, biases = ([tensors[f"{layer}.{name}.{kind}"] for name in names] for kind in ("weight", "bias"))
        return torch.cat(weights).float(), torch.cat(biases).float()

    def after_norm(norm: str, factor: float, *names: str) -> tuple[Tensor, Tensor]:
        (gain, shift), (weight, bias) = linear(norm), linear(*names)
        bias = factor * (bias + weight @ shift)
        return weight.mul_(factor * gain), bias

    (down, down_bias), factor = linear("mlp.fc2"), _QUICK_GELU if shape.activation == "quick_gelu" else 1
    return {
        "attend": after_norm("layer_norm1", 1, *(f"self_attn.{part}_proj" for part in "qkv")),
        "mix": linear("self_attn.out_proj"),
        "up": after_norm("layer_norm2", factor, "mlp.fc1"),
        "down": (down.div_(factor), down_bias),
    }


def quantised(tensors: Tensors, shape: Shape, exact: Container[str]) -> dict[str, Tensor]:
    """The layers in 8 bits but for the `exact` steps, for states that are centred and then turned by `rotation`.

    A few channels of the states are far larger than the rest, and would take all the levels. A random rotation
    spreads them over all channels, and costs nothing once it is part of the weights (Ashkboos et al., QuaRot).
    """
    width = len(tensors["0.layer_norm1.weight"])
    rotation = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0))).Q.contiguous()
    centring = rotation - rotation.mean(dim=0)
    made, turn = {"rotation": centring}, float_step(centring.T.contiguous(), torch.zeros(len(centring)))
    for layer in range(shape.layers):
        for name, (weight, bias) in _folded(tensors, layer, shape).items():
            if name in _ROTATED:
                weight = turn(weight)
            else:
                weight, bias = turn(weight.T.contiguous()).T.contiguous(), bias @ centring
            step = f"{layer}.{name}"
            made[f"{step}.bias"] = bias
            if step in exact:
                made[f"{step}.weight"] = weight
            else:
                made[f"{step}.levels"], made[f"{step}.scales"] = quantise(weight)
    return made


def _float_linear(weight: Tensor, bias: Tensor, rows: Tensor) -> Tensor:
    return functional.linear(rows.to(weight.dtype), weight, bias)


def _activated(step: _Step, activation: str | None) -> _Step:
    return (lambda rows: ACTIVATIONS[activation](step(rows))) if activation else step


def float_step(weight: Tensor, bias: Tensor, activation: str | None = None) -> _Step:
    """On a CPU, oneDNN with weights laid out once: on AMD's AVX-512, torch's usual product has half its speed.

    With AVX-512 it takes the activation in too: with Intel's AMX, torch's own GELU takes twice as long as the product
    before it. On AVX2 it is oneDNN's that is slow.
    """
    packs = weight.device.type == "cpu" and weight.dtype != torch.float16
    fuses = torch.backends.cpu.get_cpu_capability() == "AVX512"
    packed = packed_linear(weight, bias, activation if fuses else None) if packs else None
    return packed if packed and fuses else _activated(packed or partial(_float_linear, weight, bias), activation)


def apart(step: _Step) -> _Step:
    """Runs a product in floats on each of a batch alone. Its last bit depends on the number of rows, and rounding to 8
    bits afterwards would make much of that.
    """
    return lambda batch: torch.stack([step(one) for one in batch])


def beside_integers() -> torch.dtype:
    """What a network in 8 bits does the rest of its products in."""
    return torch.bfloat16 if cpu_has_bf16() else torch.float32


def _norm(states: Tensor, epsilon: float, turned: bool) -> Tensor:
    """A layer norm without its gain and shift. Turned states are centred already, but not along their new axes."""
    if not turned:
        return functional.layer_norm(states, states.shape[-1:], eps=epsilon)
    power = torch.linalg.vector_norm(states, dim=-1, keepdim=True).square_().div_(states.shape[-1])
    return states * power.add_(epsilon).rsqrt_()


def _with_norm(name: str, step: _Step, shape: Shape, turned: bool = False) -> _Step:
    return (lambda states: step(_norm(states, shape.epsilon, turned))) if name in _ROTATED else step


def _integer_step(made: Tensors, layer: int, name: str, shape: Shape) -> _Step:
    step, dtype, activation = f"{layer}.{name}", beside_integers(), shape.after(name)
    bias = made[f"{step}.bias"]
    if f"{step}.weight" in made:
        exact = float_step(made[f"{step}.weight"].to(dtype), bias.to(dtype), activation)
        return apart(_with_norm(name, exact, shape, turned=True))
    levels, scales = made[f"{step}.levels"], made[f"{step}.scales"]
    if name in _ROTATED:
        # The two GELUs differ by far less than 8 bits lose, and on AVX2 oneDNN's tanh adds a third to the product.
        activation = "gelu" if activation == "gelu_pytorch_tanh" else activation
        gives = dtype if name == "attend" else torch.float32
        return NormedInt8Linear(levels, scales, bias, shape.epsilon, activation, gives)
    return Int8Linear(levels, scales, bias, shape.least(name))


def _first_all_in_integers(made: Tensors, shape: Shape) -> list[_Step]:
    whole = {name: tensor for name, tensor in made.items() if not name.endswith(".weight")}
    for step in (f"0.{name}" for name in _STEPS if f"0.{name}.weight" in made):
        whole[f"{step}.levels"], whole[f"{step}.scales"] = quantise(made[f"{step}.weight"])
    return [_integer_step(whole, 0, name, shape) for name in _STEPS]


def _attention_by_products(parts: Tensor, bias: Tensor | None) -> Tensor:
    """Of (3, batch, heads, n, each) in bf16. Without AMX this takes half the time of torch's own attention.

    A softmax spends most of its time on each row's greatest score, which only matters where the powers leave the range.
    """
    query, key, value = parts.contiguous()
    scores = query.mul_(query.shape[-1] ** -0.5 / math.log(2)) @ key.mT
    powers = (scores if bias is None else scores.add_(bias, alpha=1 / math.log(2))).exp2_()
    sums = powers.sum(dim=-1, keepdim=True)
    mixed = (powers @ value).div_(sums)
    for one, head in (sums.log2().abs_() > _WIDEST_POWER).flatten(2).any(dim=2).nonzero().tolist():
        again = query[one, head].float() @ key[one, head].float().T * math.log(2)
        mixed[one, head] = (again if bias is None else again + bias[one, 0]).softmax(dim=1) @ value[one, head].float()
    return mixed


class Layers:
    """The states stay in fp32, whatever the layers compute in. They come out centred, as the next norm leaves them.

    In 8 bits they are `turned` on the way in and `turned_back` on the way out. A caller that folds both into its own
    weights calls `run`.
    """

    def __init__(
        self, layers: list[list[_Step]], shape: Shape, rotation: Tensor | None, first: Tensors | None = None
    ) -> None:
        """first: in 8 bits, what `quantised` made of the first layer."""
        self._layers, self._shape, self._rotation, self._first = layers, shape, rotation, first or {}
        both = () if rotation is None else (rotation.T.contiguous(), rotation)
        self._turns = [float_step(weight, weight.new_zeros(len(weight))) for weight in both]

    @classmethod
    def in_floats(cls, tensors: Tensors, shape: Shape, dtype: torch.dtype, device: torch.device) -> "Layers":
        steps: list[list[_Step]] = [
            [
                _with_norm(name, float_step(weight.to(device, dtype), bias.to(device, dtype), shape.after(name)), shape)
                for name, (weight, bias) in _folded(tensors, layer, shape).items()
            ]
            for layer in range(shape.layers)
        ]
        return cls(steps, shape, None)

    @classmethod
    def in_integers(cls, made: Tensors, shape: Shape) -> "Layers":
        """From what `quantised` made."""
        steps = [[_integer_step(made, layer, name, shape) for name in _STEPS] for layer in range(shape.layers)]
        return cls(steps, shape, made["rotation"], {name: made[name] for name in made if name.startswith("0.")})

    def coarser(self) -> "Layers":
        """Of layers in 8 bits: the same, with no step of the first left in floats."""
        first = _first_all_in_integers(self._first, self._shape)
        return Layers([first, *self._layers[1:]], self._shape, self._rotation)

    def turned(self, rows: Tensor) -> Tensor:
        return rows if self._rotation is None else self._turns[0](rows)

    def turned_back(self, rows: Tensor) -> Tensor:
        return rows if self._rotation is None else self._turns[1](rows)

    def norm(self, states: Tensor) -> Tensor:
        """Of turned states."""
        return _norm(states, self._shape.epsilon, self._rotation is not None)

    def _attention(self, parts: Tensor, sizes: Tensor | None) -> Tensor:
        """(3, batch, heads, n, each) -> (batch, n, width). A token that stands for several counts as many."""
        causal = self._shape.causal
        bias = None if sizes is None else sizes.double().log().to(parts.dtype)[:, None, None]
        if self._rotation is not None and parts.dtype == torch.bfloat16 and not causal:
            mixed = _attention_by_products(parts, bias)
        else:
            with for_changing_lengths(parts.device) if causal else nullcontext():
                mixed = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2], bias, is_causal=causal)
        return mixed.transpose(1, 2).flatten(2)

    def run(
        self, states: Tensor, read: Tensor | None = None, merging: Merging | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Turned (batch, n, width) states, which it overwrites -> those after the layers, or (batch, 1, width) at the
        places to `read`. With `merging` they are fewer, and come with how many tokens each one stands for.
        """
        sizes = None
        for number, (attend, mix, up, down) in enumerate(self._layers):
            parts = attend(states).unflatten(2, (3, self._shape.heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = self._attention(parts, sizes)
            if read is not None and number == self._shape.layers - 1:
                rows = torch.arange(len(read), device=read.device)
                states, mixed = states[rows, read, None], mixed[rows, read, None]
            states += mix(mixed)
            if merging and number in merging.kept:
                states, sizes = merging(number, states, torch.ones(states.shape[:2]) if sizes is None else sizes, parts)
            states += down(up(states))
        return states, sizes

    def __call__(self, tokens: Tensor, read: Tensor | None = None) -> Tensor:
        """(batch, n, width) -> the same; or with the (batch,) places to `read`, (batch, width) for less work."""
        states, _ = self.run(tokens.clone() if self._rotation is None else apart(self.turned)(tokens), read)
        return self.turned_back(states if read is None else states[:, 0])


def sensitive_steps(tensors: Tensors, shape: Shape, probe: Tensor) -> list[str]:
    """The steps to leave in floats: the two in the middle of the first layer, on which all the rest builds, and those
    whose inputs have such outliers on the (batch, n, width) probe that 8 bits would lose much of them.
    """
    found = ["0.mix", "0.up"]

    def watched(layer: int, name: str, weight: Tensor, bias: Tensor, rows: Tensor) -> Tensor:
        exact = functional.linear(rows, weight, bias)
        if name not in _ROTATED:
            rough = Int8Linear(*quantise(weight), bias, shape.least(name))(rows.clone())
            error = (rough - exact).norm(dim=-1) / exact.norm(dim=-1)
            found.extend([f"{layer}.{name}"] if error.square().mean().sqrt() > _MOST_ERROR else [])
        return exact

    steps: list[list[_Step]] = [
        [
            _with_norm(name, _activated(partial(watched, layer, name, *both), shape.after(name)), shape)
            for name, both in _folded(tensors, layer, shape).items()
        ]
        for layer in range(shape.layers)
    ]
    Layers(steps, shape, None)(probe)
    return found
