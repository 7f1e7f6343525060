"""SigLIP, and SigLIP 2 at a fixed resolution: attention pools the patches, and a sentence is read at its last place."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from uncap.models.core.checkpoints import checksum
from uncap.models.encoders.layers import Layers, activate, apart, beside_integers, float_step
from uncap.models.encoders.merging import PatchMerging, SentenceMerging
from uncap.models.encoders.towers import Tower
from uncap.models.encoders.two_towers import TwoTowers

_TOWER = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"}
_USUAL_LENGTH, _STEP, _MORE = 10, 8, 6  # For each step that a sentence is longer, it keeps so many more tokens.
_ROUGH_BATCH = 32


class Merges(NamedTuple):
    """The layers that merge, and how many tokens they keep. The text tower merges only for `embed_roughly`."""

    image: Mapping[int, int]
    text: Mapping[int, int]


MERGES = {"43a99d479272578b+e4a0b2803844c9f4": Merges({5: 168, 6: 140, 7: 116, 9: 88}, {1: 24, 3: 20, 10: 12})}
"""How tokens are merged in int8, by the checksum of a model on which it was measured: siglip2-base-patch16-224."""


class _Head:
    """Pools the tokens. There is one query, so the keys' weights are applied to it, and the values' to its result."""

    def __init__(self, tower: Tower, layers: Layers, dtype: torch.dtype) -> None:
        self._tower, self._layers, heads = tower, layers, tower.config["num_attention_heads"]
        to_query, to_key, self._to_value = tower["head.attention.in_proj_weight"].unflatten(0, (3, heads, -1))
        query_bias, _, self._value_bias = tower["head.attention.in_proj_bias"].view(3, heads, -1)
        query = (to_query @ tower["head.probe"].flatten() + query_bias) * query_bias.shape[1] ** -0.5
        self._queries = layers.turned(torch.einsum("hd,hdw->hw", query, to_key) * tower["post_layernorm.weight"])

        def step(name: str) -> Callable[[Tensor], Tensor]:
            weight, bias = (tower.stored[f"head.{name}.{kind}"].to(tower.device, dtype) for kind in ("weight", "bias"))
            return float_step(weight, bias)

        self._out, self._up, self._down = map(step, ("attention.out_proj", "mlp.fc1", "mlp.fc2"))

    def attention(self, normed: Tensor, sizes: Tensor | None) -> Tensor:
        """(batch, n, width) turned and normed states, and how many patches each stands for -> (batch, heads, n)."""
        scores = self._queries @ normed.mT
        return (scores if sizes is None else scores + sizes.log()[:, None]).softmax(dim=2)

    def __call__(self, states: Tensor, sizes: Tensor | None) -> Tensor:
        """(batch, n, width) turned states -> (batch, width)."""
        tower, normed = self._tower, self._layers.norm(states)
        means = self._layers.turned_back(self.attention(normed, sizes) @ normed)
        means = means * tower["post_layernorm.weight"] + tower["post_layernorm.bias"]
        values = torch.einsum("bhw,hdw->bhd", means, self._to_value) + self._value_bias
        pooled = self._out(values.flatten(1)).float()
        return pooled + self._down(activate(tower.config["hidden_act"], self._up(tower.norm("head.layernorm", pooled))))


class Siglip(TwoTowers):
    preprocessing = "square-1"
    usual = {
        "vision": _TOWER | {"image_size": 224},
        "text": _TOWER | {"max_position_embeddings": 64},
        "processor": {"image_mean": (0.5,) * 3, "image_std": (0.5,) * 3},
    }
    landmarks = (
        *("vision_model.embeddings.patch_embedding.weight", "vision_model.head.probe"),
        *("text_model.embeddings.token_embedding.weight", "text_model.head.weight"),
    )
    causal = False
    unrelated = 0.08

    @property
    def width(self) -> int:
        return len(self.text.stored["head.bias"])

    @property
    def batch_size(self) -> int:
        """Products of integers are exact, and those of floats are done apart, so a batch changes no embedding."""
        return 4 if self.dtype == torch.int8 else super().batch_size

    @classmethod
    def _reads(cls, folder: Path, processor: dict[str, Any]) -> bool:
        return (folder / "tokenizer.json").exists() and not processor.get("do_center_crop")

    def _squared(self, image: Image.Image, resample: int) -> Image.Image:
        return image.resize((self.identity.size,) * 2, resample)

    @property
    def _offsets(self) -> Tensor:
        return self.vision["embeddings.patch_embedding.bias"] + self.vision["embeddings.position_embedding.weight"]

    def _image_tokens(self, pixels: Tensor) -> Tensor:
        return self._embedded_patches(pixels) + self._offsets

    @cached_property
    def _entrance(self) -> Callable[[Tensor], Tensor]:
        """From patches straight to the layers' turned states."""
        turned = self.image_layers.turned
        weight = turned(self.vision["embeddings.patch_embedding.weight"].flatten(1).T.contiguous()).T.contiguous()
        step, offsets = float_step(weight, weight.new_zeros(len(weight))), turned(self._offsets)
        return lambda patches: (apart(step) if self.dtype == torch.int8 else step)(patches).add_(offsets)

    @cached_property
    def _head(self) -> _Head:
        return _Head(self.vision, self.image_layers, beside_integers() if self.dtype == torch.int8 else torch.float32)

    @cached_property
    def _merges(self) -> Merges | None:
        return MERGES.get(checksum(self.folder)) if self.dtype == torch.int8 else None

    @cached_property
    def _merging(self) -> PatchMerging | None:
        return PatchMerging(self._merges.image, self.image_layers.norm, self._head.attention) if self._merges else None

    @cached_property
    def _turned_padding(self) -> Tensor:
        assert self.tokenizer.padding
        padding = self.piece_vectors(torch.tensor(self.tokenizer.padding["pad_id"]))
        return self.text_layers.turned(padding + self.text["embeddings.position_embedding.weight"])

    def _turned_tokens(self, sentences: list[str]) -> Tensor:
        """Each sentence is turned apart, so that its batch changes no bit of it."""
        places = self.text["embeddings.position_embedding.weight"]
        states = self._turned_padding.repeat(len(sentences), 1, 1)
        for row, one in zip(states, self._encode(sentences), strict=True):
            length = max(1, sum(one.attention_mask))
            row[:length] = self.text_layers.turned(self.piece_vectors(torch.tensor(one.ids[:length])) + places[:length])
        return states

    def _read(self, layers: Layers, sentences: list[str], merging: SentenceMerging | None = None) -> Tensor:
        last = torch.full((len(sentences),), -1)
        return layers.turned_back(layers.run(self._turned_tokens(sentences), last, merging)[0][:, 0])

    def _text_states(self, sentences: list[str]) -> Tensor:
        return self._read(self.text_layers, sentences) if self.dtype == torch.int8 else super()._text_states(sentences)

    @property
    def has_rough_way(self) -> bool:
        return self._merges is not None

    @cached_property
    def _coarse_layers(self) -> Layers:
        return self.text_layers.coarser()

    def embed_roughly(self, sentences: Sequence[str]) -> Tensor:
        """The padding is where the tower works a sentence out, so it cannot be dropped. But much of it is alike."""
        if not (self._merges and sentences):
            return self.embed(sentences)
        layers, usual = self._coarse_layers, self._merges.text
        extra = ((self.pieces(sentences).lengths() - _USUAL_LENGTH).clamp(min=0) // _STEP * _MORE).tolist()
        extra_of = dict(zip(sentences, extra, strict=True))

        def states(alike: list[str]) -> Tensor:
            kept = {layer: count + extra_of[alike[0]] for layer, count in usual.items()}
            return self._read(layers, alike, SentenceMerging(kept, layers.norm))

        return self._embed(sentences, states, _ROUGH_BATCH, extra)

    def _image_vectors(self, pixels: Tensor) -> Tensor:
        states, sizes = self.image_layers.run(self._entrance(self._patches(pixels)), merging=self._merging)
        if self.dtype != torch.int8:
            return self._head(states, sizes)
        each = [None] * len(states) if sizes is None else sizes.split(1)
        return torch.cat([self._head(*one) for one in zip(states.split(1), each, strict=True)])

    def _text_vectors(self, states: Tensor) -> Tensor:
        return self.text.linear("head", states)
