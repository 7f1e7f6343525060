"""CLIP: an image is read at its class token, and a sentence at its end token."""

from functools import cached_property

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from uncap.models.vision.encoders.two_towers import TwoTowers

_TOWER = {"num_hidden_layers": 12, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"}


class Clip(TwoTowers):
    preprocessing = "centre-crop-1"
    usual = {
        "vision": _TOWER | {"num_attention_heads": 12, "image_size": 224},
        "text": _TOWER | {"num_attention_heads": 8, "max_position_embeddings": 77},
    }
    causal = True
    unrelated = 0.22

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.stored["text_projection.weight"]), 0

    @cached_property
    def _projections(self) -> dict[str, Tensor]:
        sides = ("visual", "text")
        return {side: self.stored[f"{side}_projection.weight"].to(self.device, torch.float32) for side in sides}

    def _squared(self, image: Image.Image, resample: int) -> Image.Image:
        side = min(image.size)
        left, top = (image.width - side) / 2, (image.height - side) / 2
        return image.resize((self.identity.size,) * 2, resample, (left, top, left + side, top + side))

    def _image_tokens(self, pixels: Tensor) -> Tensor:
        first = self.vision["embeddings.class_embedding"].expand(len(pixels), 1, -1)
        tokens = torch.cat([first, self._patches(pixels)], dim=1) + self.vision["embeddings.position_embedding.weight"]
        return self.vision.norm("pre_layrnorm", tokens)  # As the published tensors spell it.

    def _image_vectors(self, tokens: Tensor) -> Tensor:
        states = self.image_layers(tokens, torch.zeros(len(tokens), dtype=torch.long, device=self.device))
        return functional.linear(self.vision.norm("post_layernorm", states), self._projections["visual"])

    def _text_vectors(self, states: Tensor) -> Tensor:
        return functional.linear(states, self._projections["text"])
