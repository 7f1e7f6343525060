"""CLIP: an image is read at its class token, and a sentence at its end token."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from uncap.models.encoders.library import loading
from uncap.models.encoders.two_towers import TwoTowers

_TOWER = {"num_hidden_layers": 12, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"}


def _shorter_side(processor: dict[str, Any], crop: int) -> int | None:
    """What a picture's shorter side is resized to before it is cropped; None if it is not resized by that side."""
    size = processor.get("size", crop)
    return size if isinstance(size, int) else size.get("shortest_edge")


class Clip(TwoTowers):
    preprocessing = "centre-crop-2"
    usual = {
        "vision": _TOWER | {"num_attention_heads": 12, "image_size": 224},
        "text": _TOWER | {"num_attention_heads": 8, "max_position_embeddings": 77},
        "processor": {
            "image_mean": (0.48145466, 0.4578275, 0.40821073),
            "image_std": (0.26862954, 0.26130258, 0.27577711),
        },
    }
    landmarks = (
        *("vision_model.embeddings.class_embedding", "visual_projection.weight"),
        *("text_model.embeddings.token_embedding.weight", "text_projection.weight"),
    )
    causal = True
    unrelated = 0.22

    @property
    def width(self) -> int:
        return len(self.stored["text_projection.weight"])

    @cached_property
    def _projections(self) -> dict[str, Tensor]:
        sides = ("visual", "text")
        return {side: self.stored[f"{side}_projection.weight"].to(self.device, torch.float32) for side in sides}

    @classmethod
    def _reads(cls, folder: Path, processor: dict[str, Any]) -> bool:
        crop = cls._config(folder, "vision")["image_size"]
        return processor.get("do_center_crop", True) and (_shorter_side(processor, crop) or 0) >= crop

    def _tokenizer(self) -> Tokenizer:
        """transformers builds it from vocab.json. A tokenizer.json from its early releases splits words otherwise."""
        if not (self.folder / "vocab.json").exists():
            return super()._tokenizer()
        with loading(self.identity.weights):
            from transformers import AutoTokenizer

            return AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False).backend_tokenizer

    @property
    def least_side(self) -> int | None:
        exact = self.dtype == torch.float32 and self.identity.preprocessing == self.preprocessing
        return None if exact else _shorter_side(self.processor, self.identity.size)

    def _squared(self, image: Image.Image, resample: int) -> Image.Image:
        """transformers resizes to whole pixels and then crops. This gives the same, and resizes only what it keeps."""
        crop, side = self.identity.size, min(image.size)
        if self.identity.preprocessing != self.preprocessing:  # Older stores and bundles go on with the exact centre.
            left, top = (image.width - side) / 2, (image.height - side) / 2
            return image.resize((crop, crop), resample, (left, top, left + side, top + side))
        shorter = _shorter_side(self.processor, crop) or crop
        width, height = (int(shorter * length / side) for length in image.size)
        left, top = (width - crop) // 2, (height - crop) // 2
        x1, x2 = (x * image.width / width for x in (left, left + crop))
        y1, y2 = (y * image.height / height for y in (top, top + crop))
        return image.resize((crop, crop), resample, (x1, y1, x2, y2))

    def _image_tokens(self, pixels: Tensor) -> Tensor:
        first = self.vision["embeddings.class_embedding"].expand(len(pixels), 1, -1)
        tokens = torch.cat([first, self._embedded_patches(pixels)], dim=1)
        tokens += self.vision["embeddings.position_embedding.weight"]
        return self.vision.norm("pre_layrnorm", tokens)  # As the published tensors spell it.

    def _image_vectors(self, pixels: Tensor) -> Tensor:
        first = torch.zeros(len(pixels), dtype=torch.long, device=self.device)
        states = self.image_layers(self._image_tokens(pixels), first)
        return functional.linear(self.vision.norm("post_layernorm", states), self._projections["visual"])

    def _text_vectors(self, states: Tensor) -> Tensor:
        return functional.linear(states, self._projections["text"])
