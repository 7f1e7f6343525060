"""One tower of an encoder: its settings, its tensors and its layers, in the precision that is asked for."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.weights import remembered
from uncap.models.encoders.layers import Layers, Shape, Tensors, quantised, sensitive_steps

_LAYERS = "encoder.layers."


class Tower:
    """`stored` is mapped from the file, so that only the rows of the token table that are used take memory."""

    def __init__(self, stored: Tensors, prefix: str, config: Mapping[str, Any], device: torch.device) -> None:
        self.stored = {name.removeprefix(prefix): value for name, value in stored.items() if name.startswith(prefix)}
        self.config, self.device = config, device
        self._loaded: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._loaded:
            self._loaded[name] = self.stored[name].to(self.device, torch.float32, copy=True)
        return self._loaded[name]

    def linear(self, name: str, rows: Tensor) -> Tensor:
        return functional.linear(rows, self[f"{name}.weight"], self[f"{name}.bias"])

    def norm(self, name: str, rows: Tensor) -> Tensor:
        gain = self[f"{name}.weight"]
        return functional.layer_norm(rows, gain.shape, gain, self[f"{name}.bias"], self.config["layer_norm_eps"])

    def layers(self, dtype: torch.dtype, key: str, probe: Callable[[], Tensor], causal: bool = False) -> Layers:
        """For int8, `probe` gives ordinary inputs to find the sensitive steps with, and `key` names the result."""
        names = ("num_hidden_layers", "num_attention_heads", "layer_norm_eps", "hidden_act")
        layers, heads, epsilon, activation = (self.config[name] for name in names)
        shape = Shape(layers, heads, epsilon, activation, causal)
        tensors = {name.removeprefix(_LAYERS): value for name, value in self.stored.items() if name.startswith(_LAYERS)}
        if dtype != torch.int8:
            return Layers.in_floats(tensors, shape, dtype, self.device)
        made = remembered(f"int8-5-{key}", lambda: quantised(tensors, shape, sensitive_steps(tensors, shape, probe())))
        return Layers.in_integers(made, shape)
