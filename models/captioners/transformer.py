"""The transformer captioner (OC, equation 3): an encoder over unordered regions, and a causal decoder."""

import math
import threading
from functools import lru_cache
from typing import Any, Self, cast

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from uncap.models.captioners.attention import Attention, SharedCache
from uncap.models.captioners.base import BATCH, Captioner, Decoding, in_steps, never_empty
from uncap.models.captioners.captured import captured
from uncap.models.captioners.dropout import Dropout
from uncap.models.captioners.linear import Linear
from uncap.models.core.config import Config
from uncap.models.core.private_torch import linear
from uncap.models.pairing.conditioning import NO_CONCEPT, CaptionerSpec, Conditioning
from uncap.models.vision.regions import Regions

_RANKS = 32
_ROWS = 64  # A CPU compiles a bf16 kernel for each new number of rows.
_WHOLE_PICTURE = (0.0, 0.0, 1.0, 1.0, 1.0)
"""The box and area that go with a vector, so that one layer reads vectors and regions. It acts as a bias."""


class TransformerConfig(Config):
    width: int = Field(default=192, ge=2, multiple_of=2)
    """The size of the hidden states."""
    feed_forward: int = Field(default=384, ge=1)
    """The size of the feed-forward layers."""
    heads: int = Field(default=4, ge=1)
    """Attention heads; they must divide the width."""
    encoder_layers: int = Field(default=1, ge=0)
    """Layers over the regions."""
    decoder_layers: int = Field(default=1, ge=1)
    """Layers over the words."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """Dropout on the embeddings and on each sublayer's output."""
    feature_noise: float = Field(default=0.5, ge=0)
    """Noise added to the regions' features in training, in standard deviations."""
    sampled_softmax: int | None = Field(default=None, ge=1)
    """A training step scores its own tokens and a sample of at least this many others; null for all of them."""

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}")
        return self


class EncoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.attention = Attention(config.width, config.heads)
        self.feed_forward = _feed_forward(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        normed = self.norm(states)
        states = states + self.dropout(self.attention(normed, self.attention.project_kv(normed), mask))
        return states + self.dropout(self.feed_forward(states))


class DecoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.words_norm = nn.LayerNorm(config.width)
        self.to_words = Attention(config.width, config.heads)
        self.regions_norm = nn.LayerNorm(config.width)
        self.to_regions = Attention(config.width, config.heads)
        self.feed_forward = _feed_forward(config)
        self.dropout = Dropout(config.dropout)

    def forward(
        self, states: Tensor, regions: Tensor, mask: Tensor, cache: Tensor | None = None, used: Tensor | None = None
    ) -> Tensor:
        """Whole sentences, (batch, length, width); or with a cache, one word a beam, (images, beams, width).

        The cache is (2, images × beams, heads, words so far, width / heads), and its last place is filled here.
        `used`, (1, places), masks one that has room to spare.
        An image's beams attend to its regions as a sentence's words do, so the regions are never copied.
        """
        normed = self.words_norm(states)
        if cache is None and torch.is_autocast_enabled("cpu"):
            attended = _causal_in_bf16(self.to_words, normed)
        elif cache is None:
            attended = self.to_words(normed, self.to_words.project_kv(normed), causal=True)
        else:
            last = normed.flatten(0, 1)[:, None]
            cache[:, :, :, -1:] = self.to_words.project_kv(last)
            attended = self.to_words(last, cache, used).view_as(states)
        return self.after_words(states + self.dropout(attended), regions, mask)

    def after_words(self, states: Tensor, regions: Tensor, mask: Tensor) -> Tensor:
        if regions.shape[3] == 1:  # A lone region gives every word the same answer.
            attended = self.to_regions.out(regions[1].flatten(1))[:, None]
            if self.training:  # Workers wait for every weight's gradient, even if it is zero.
                attended = attended + 0 * self.to_regions.query(self.regions_norm(states.new_zeros(states.shape[2])))
        else:
            attended = self.to_regions(self.regions_norm(states), regions, mask)
        states = states + (self.dropout(attended.expand_as(states)) if self.dropout.share else attended)
        return states + self.dropout(self.feed_forward(states))


def _causal_in_bf16(attention: Attention, states: Tensor) -> Tensor:
    """On a CPU and for sentences, two plain products are faster than torch's attention, which has to run in fp32."""
    queries = attention.query(states).unflatten(-1, (attention.heads, -1)).transpose(1, 2).flatten(0, 1)
    keys, values = attention.project_kv(states).flatten(1, 2).unbind()
    later = queries.new_full((states.shape[1],) * 2, -torch.inf).triu(1)
    weights = torch.baddbmm(later, queries, keys.mT, alpha=keys.shape[2] ** -0.5).softmax(dim=2)
    return attention.out((weights @ values).unflatten(0, (len(states), -1)).transpose(1, 2).flatten(2))


def _feed_forward(config: TransformerConfig) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(config.width),
        Linear(config.width, config.feed_forward),
        nn.ReLU(inplace=True),
        Linear(config.feed_forward, config.width),
    )


class Transformer(Captioner):
    learns_styles = True

    def __init__(self, config: TransformerConfig, spec: CaptionerSpec) -> None:
        super().__init__(spec, config.width)
        self.config = config
        self.project = nn.Linear(spec.features + 5, config.width)
        self.ranks = nn.Parameter(torch.zeros(_RANKS, config.width))
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.encoder_norm = nn.LayerNorm(config.width)
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.decoder_norm = nn.LayerNorm(config.width)
        self.word_bias = nn.Parameter(torch.zeros(spec.vocabulary))
        self.dropout = Dropout(config.dropout)
        nn.init.normal_(self.embedding.weight, std=0.5 * config.width**-0.5)
        self.styles = nn.Parameter(0.5 * torch.randn(spec.styles, config.width)) if spec.styles else None

    def encode(self, conditioning: Conditioning) -> tuple[list[Tensor], Tensor]:
        """Each decoder layer's keys and values, and their mask. Regions have no positions; concepts have ranks."""
        if isinstance(given := conditioning.features, Regions):
            features, geometry, shown = given.features, given.geometry(), given.mask
        else:
            features, geometry = given[:, None], given.new_tensor(_WHOLE_PICTURE).expand(len(given), 1, -1)
            shown = given.new_ones(len(given), 1, dtype=torch.bool)
        features = self.standard_features(features)
        if self.training and self.config.feature_noise:
            features = features + self.config.feature_noise * torch.randn_like(features)
        inputs = torch.cat([features, geometry], dim=-1) * shown[..., None]
        terms = conditioning.concepts
        if inputs.shape[1] == 1 and (terms == NO_CONCEPT).all():
            terms = terms[:, :0]  # With no padding beside it, a lone region or vector needs no attention.
        ranks = torch.arange(terms.shape[1], device=inputs.device).clamp(max=_RANKS - 1)
        concepts = self.embed_concepts(terms) * self.config.width**0.5 + self.ranks[ranks]
        states = self.dropout(torch.cat([self.project(inputs), concepts], dim=1))
        mask = never_empty(torch.cat([shown, terms != NO_CONCEPT], dim=1))
        for layer in self.encoder:
            states = layer(states, mask)
        states = self.encoder_norm(states)
        if self.styles is not None:
            states = states + self.styles[0 if conditioning.styles is None else conditioning.styles[:, None]]
        return [cast(DecoderLayer, layer).to_regions.project_kv(states) for layer in self.decoder], mask

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        width = self.config.width
        rates = torch.exp(torch.arange(0, width, 2, device=tokens.device) * (-math.log(10_000) / width))
        angles = positions[:, None] * rates
        return self.dropout(self.embedding(tokens) * width**0.5 + torch.cat([angles.sin(), angles.cos()], dim=-1))

    def predict(self, states: Tensor) -> Tensor:
        return linear(self.decoder_norm(states), self.embedding.weight, self.word_bias)

    def forward(
        self, conditioning: Conditioning, tokens: Tensor, wanted: Tensor, among: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """`among` is some (k,) tokens, and what to add to their logits. Only theirs are then given, and
        some rows to spare come last.
        """
        memories, mask = self.encode(conditioning)
        states = self.embed(tokens, torch.arange(tokens.shape[1], device=tokens.device))
        for layer, memory in zip(self.decoder, memories, strict=True):
            states = layer(states, memory, mask)
        places = wanted.flatten().nonzero()[:, 0]
        if among is None:
            return in_steps(self.predict, states.flatten(0, 1).index_select(0, places))
        states = states.flatten(0, 1).index_select(0, functional.pad(places, (0, -len(places) % _ROWS)))
        biases = self.word_bias.index_select(0, among[0]) + among[1]
        return linear(self.decoder_norm(states), self.embedding(among[0]), biases)

    def begin(self, conditioning: Conditioning, beams: int, max_length: int) -> Decoding:
        # A graph pays only where its shapes come again, which is in full batches.
        if conditioning.concepts.is_cuda and len(conditioning) == BATCH and torch.is_inference_mode_enabled():
            return _FixedDecoding.begin(self, conditioning, beams, max_length)
        return _CachedDecoding(self, conditioning, beams, max_length)


class _CachedDecoding(Decoding):
    def __init__(self, captioner: Transformer, conditioning: Conditioning, beams: int, max_length: int) -> None:
        self.captioner = captioner
        self.memories, self.mask = captioner.encode(conditioning)
        _, images, heads, _, size = self.memories[0].shape
        self.first, *self.later = cast(list[DecoderLayer], captioner.decoder)
        self.shared = SharedCache(self.first.to_words, images * beams)
        # Word by word, so that no memory is touched beyond the words so far. Beams are reordered into the spare.
        shape = (2, max_length, len(self.later), images * beams, 2, heads, size)
        self.cache, self.spare = self.memories[0].new_empty(shape)
        self.length, self.outputs = 0, list[Tensor]()

    def among(self, tokens: Tensor) -> Decoding:
        self.outputs = [self.captioner.word_bias[tokens][:, None], self.captioner.embedding(tokens)]
        return self

    def step(self, tokens: Tensor) -> Tensor:
        distinct, which = tokens.unique(return_inverse=True)
        words = self.captioner.embed(distinct, tokens.new_full((1,), self.length))
        attended = self.shared.attend(self.first.words_norm(words), which.flatten()).unflatten(0, tokens.shape)
        states = self.first.after_words(attended.add_(functional.embedding(which, words)), self.memories[0], self.mask)
        self.length += 1
        caches = self.cache[: self.length, :, : tokens.numel()].permute(1, 3, 2, 4, 0, 5)
        for layer, memory, cache in zip(self.later, self.memories[1:], caches, strict=True):
            states = layer(states, memory, self.mask, cache)
        if not self.outputs:
            return self.captioner.predict(states)
        biases, weights = self.outputs
        return torch.baddbmm(biases, self.captioner.decoder_norm(states), weights.mT)

    def follow(self, images: Tensor, parents: Tensor) -> None:
        rows = (images[:, None] * parents.shape[1] + parents).flatten()
        self.shared.follow(rows)
        for old, new in zip(*(both[: self.length].flatten(0, 1) for both in (self.cache, self.spare)), strict=True):
            torch.index_select(old, 0, rows, out=new[: len(rows)])
        self.cache, self.spare = self.spare, self.cache
        if len(images) < len(self.mask):
            self.memories = [memory[:, images] for memory in self.memories]
            self.mask, self.outputs = self.mask[images], [part[images] for part in self.outputs]


class _FixedDecoding(Decoding):
    """The same in tensors that never change shape or place, for a CUDA graph. Finished images are computed in vain."""

    def __init__(self, captioner: Transformer, shape: torch.Size, beams: int, max_length: int) -> None:
        _, _, images, heads, slots, size = shape
        self.captioner, like = captioner, captioner.word_bias
        self.memories, self.mask = like.new_zeros(shape), like.new_ones(images, slots, dtype=torch.bool)
        self.cache = like.new_zeros(shape[0], 2, images * beams, heads, max_length + 1, size)
        self.tokens, self.length = like.new_zeros(images, beams, dtype=torch.long), like.new_zeros(1, dtype=torch.long)
        self.live = torch.arange(images, device=like.device)
        self._step = captured(self._advance, like.device)

    @staticmethod
    @lru_cache(maxsize=4)
    def _kept(owner: tuple[int, int], *arguments: Any) -> "_FixedDecoding":
        return _FixedDecoding(*arguments)

    @classmethod
    def begin(cls, captioner: Transformer, conditioning: Conditioning, beams: int, max_length: int) -> "_FixedDecoding":
        memories, mask = captioner.encode(conditioning)
        stacked, owner = torch.stack(memories), (threading.get_ident(), captioner.word_bias.data_ptr())
        decoding = cls._kept(owner, captioner, stacked.shape, beams, max_length)
        decoding.memories.copy_(stacked)
        decoding.mask.copy_(mask)
        decoding.length.zero_()
        decoding.live = torch.arange(len(conditioning), device=mask.device)
        return decoding

    def _advance(self) -> Tensor:
        """The newest word lies in the cache's last place, and is then copied to its own."""
        places = torch.arange(self.cache.shape[4], device=self.length.device)
        used = ((places < self.length) | (places == len(places) - 1))[None]
        states = self.captioner.embed(self.tokens, self.length)
        for layer, memory, cache in zip(self.captioner.decoder, self.memories, self.cache, strict=True):
            states = layer(states, memory, self.mask, cache, used)
        self.cache.index_copy_(4, self.length, self.cache[..., -1:, :].clone())
        return self.captioner.predict(states)

    def step(self, tokens: Tensor) -> Tensor:
        self.tokens[self.live] = tokens
        logits = self._step()[self.live]
        self.length += 1
        return logits

    def follow(self, images: Tensor, parents: Tensor) -> None:
        self.live, beams = self.live[images], self.cache.unflatten(2, self.tokens.shape)
        beams[:, :, self.live] = beams[:, :, self.live[:, None], parents]
