"""Batched beam search. Each image's search is its own: no other image in the batch changes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor
from torch.nn import functional

from uncap.models.captioners.base import Captioner
from uncap.models.core.config import Config
from uncap.models.pairing.conditioning import Conditioning
from uncap.models.text.vocabulary import END, PAD, START, UNKNOWN

_BLOCK = 64


class DecodingConfig(Config):
    beams: int = Field(default=5, ge=1, le=64)
    """The width of the beam search."""
    min_words: int = Field(default=3, ge=1)
    """The shortest caption."""
    max_words: int = Field(default=24, ge=1, le=500)
    """The longest caption."""
    length_penalty: float = Field(default=1.0, ge=0)
    """Captions are ranked by their log probability over their length to this power."""
    no_repeat: int = Field(default=2, ge=0)
    """No run of this many words comes twice, and no word twice in a row; 0 allows both."""
    blocked: tuple[str, ...] = ()
    """Words and phrases that no caption may hold, as from --block. In training, their sentences are skipped."""
    translate: Literal["fr", "de", "ro"] | None = None
    """OC's baseline: English captions are translated into this language. The block list sees the English only."""
    translator: str = "google-t5/t5-small"
    """The hub name or folder of the T5 model that does it."""

    @field_validator("blocked", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) else value

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_words > self.max_words:
            raise ValueError("min_words is above max_words")
        return self


class Beam(NamedTuple):
    tokens: list[int]
    score: float
    """The log probability, normalised for length."""


@dataclass(frozen=True)
class Rules:
    """unfinished: a mask of the tokens that a caption should not end on. barred: runs of tokens that it never holds."""

    unfinished: Tensor
    barred: Sequence[Sequence[int]] = ()


def _forbid(scores: Tensor, words: Tensor, config: DecodingConfig, rules: Rules) -> None:
    """Strikes from (images, beams, vocabulary) scores what may not follow the (images, beams, length) words."""
    length, run = words.shape[2], config.no_repeat
    scores[..., [PAD, START, UNKNOWN]] = -torch.inf
    if length < config.min_words:
        scores[..., END] = -torch.inf
    else:
        # Finite, so that a caption that can end no other way still ends.
        scores[..., END] -= 100 * rules.unfinished[words[..., -1]]
    scores[..., [tokens[0] for tokens in rules.barred if len(tokens) == 1]] = -torch.inf
    for *start, last in rules.barred:
        if 0 < len(start) <= length:
            follows = (words[..., -len(start) :] == words.new_tensor(start)).all(dim=-1)
            scores[..., last].masked_fill_(follows, -torch.inf)
    if run and length:
        scores.scatter_(2, words[..., -1:], -torch.inf)
    if run and length >= run:
        earlier = words.unfold(2, run, 1)
        same_start = (earlier[..., :-1] == words[:, :, None, length - run + 1 :]).all(dim=-1)
        scores.scatter_(2, torch.where(same_start, earlier[..., -1], PAD), -torch.inf)


def _best(scores: Tensor, totals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(images, beams, vocabulary) scores and each beam's total -> the best new totals, their beams and their tokens.

    topk is slow, and amax is not. The best k scores lie in the k blocks that have the highest peaks.
    """
    _, beams, size = scores.shape
    whole, rest = scores.tensor_split([(size - 1) // _BLOCK * _BLOCK], dim=2)
    peaks = torch.cat([whole.unflatten(2, ((size - 1) // _BLOCK, _BLOCK)).amax(dim=3), rest.amax(2, keepdim=True)], 2)
    blocks = (peaks + totals[..., None]).flatten(1).topk(beams, dim=1).indices
    parents = blocks // peaks.shape[2]
    tokens = (blocks % peaks.shape[2] * _BLOCK)[..., None] + torch.arange(_BLOCK, device=scores.device)
    tokens = tokens.masked_fill_(tokens >= size, PAD)
    inside = scores.flatten(1).gather(1, (parents[..., None] * size + tokens).flatten(1)).view_as(tokens)
    best = inside.add_(totals.gather(1, parents)[..., None]).flatten(1).topk(beams, dim=1)
    return best.values, parents.gather(1, best.indices // _BLOCK), tokens.flatten(1).gather(1, best.indices)


@torch.inference_mode()
def beam_search(
    captioner: Captioner,
    conditioning: Conditioning,
    config: DecodingConfig,
    rules: Rules,
    logit_bias: Tensor | None = None,
) -> list[list[Beam]]:
    """Each image's best captions, best first. `logit_bias`, (images, vocabulary), is added to every step's logits."""
    count, beams, device = len(conditioning), config.beams, conditioning.concepts.device
    decoding = captioner.begin(conditioning, beams, config.max_words + 1)
    finished = torch.full((count, beams, config.max_words), PAD, device=device)
    finished_scores = torch.full((count, beams), -torch.inf, device=device)

    images, logit_bias = torch.arange(count, device=device), None if logit_bias is None else logit_bias.to(device)
    last = torch.full((count, beams), START, device=device)
    words = last.new_empty(count, beams, 0)
    totals = torch.full_like(finished_scores, -torch.inf)
    totals[:, 0] = 0
    for length in range(config.max_words + 1):
        logits = decoding.step(last).float()
        scores = (logits if logit_bias is None else logits.add_(logit_bias[images, None])).log_softmax(dim=-1)
        _forbid(scores, words, config, rules)
        norm = (length + 1) ** config.length_penalty

        rivals = torch.cat([finished[images], functional.pad(words, (0, config.max_words - length), value=PAD)], 1)
        best = torch.cat([finished_scores[images], (totals + scores[..., END]) / norm], dim=1).topk(beams, dim=1)
        finished[images] = rivals.take_along_dim(best.indices[..., None], dim=1)
        finished_scores[images] = best.values

        scores[..., END] = -torch.inf
        totals, parents, last = _best(scores, totals)
        going = (totals[:, 0] / norm > best.values[:, -1]).nonzero()[:, 0]
        if not len(going):
            break
        parents, last = parents[going], last[going]
        words = torch.cat([words[going].take_along_dim(parents[..., None], dim=1), last[..., None]], dim=2)
        images, totals = images[going], totals[going]
        decoding.follow(going, parents)

    return [
        [
            Beam([t for t in tokens if t != PAD], score)
            for tokens, score in zip(*image, strict=True)
            if score > -torch.inf
        ]
        for image in zip(finished.tolist(), finished_scores.tolist(), strict=True)
    ]
