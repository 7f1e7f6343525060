"""Training examples in batches. A batch follows from the seed and its step alone, on any number of workers."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.config import digest
from uncap.models.core.ragged import Ragged
from uncap.models.pairing.conditioning import NO_CONCEPT, Conditioning
from uncap.models.pairing.pairs import Pairs, VectorBank
from uncap.models.text.vocabulary import END, PAD, START
from uncap.models.training.sampled_softmax import TokenSample, TokenSampler
from uncap.models.vision.regions import Bank


def seed_of(*parts: int | str) -> int:
    return int(digest(*parts), 16) >> 1


def generator_of(*parts: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(seed_of(*parts))


def ended(words: Tensor) -> Tensor:
    """(sentences, length) tokens padded with PAD -> (sentences, length + 1), each with the end token."""
    return functional.pad(words, (0, 1), value=PAD).scatter(1, (words != PAD).sum(dim=1, keepdim=True), END)


@dataclass(frozen=True)
class Batch:
    """One worker's part of a batch.

    inputs, targets: (sentences, length); a target of PAD counts for nothing.
    total_targets:   the number of targets in the whole batch, over all workers.
    sample:          the tokens to score, if not all. It is the same on every worker.
    """

    conditioning: Conditioning
    inputs: Tensor
    targets: Tensor
    total_targets: int
    sample: TokenSample | None = None

    def to(self, device: torch.device) -> Batch:
        moved = (self.conditioning.to(device), self.inputs.to(device), self.targets.to(device))
        return Batch(*moved, self.total_targets, self.sample and self.sample.to(device))


@dataclass(frozen=True)
class Examples:
    """Every sentence's tokens, pairs and any style, and the numbers of the sentences to train on and to hold out."""

    tokens: Ragged
    pairs: Pairs
    training: Tensor
    held_out: Tensor
    styles: Tensor | None = None

    @classmethod
    def of(cls, tokens: Ragged, pairs: Pairs, held_out: Tensor, repeats: Tensor | None = None) -> Examples:
        """`repeats` is how often each sentence comes in one pass."""
        paired = pairs.needs.lengths() > 0
        if not (paired & ~held_out).any():
            held_out = torch.zeros_like(held_out)
        uses = (paired & ~held_out).long() * (1 if repeats is None else repeats)
        return cls(tokens, pairs, torch.repeat_interleave(uses), (paired & held_out).nonzero()[:, 0])

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], bank: Bank | VectorBank) -> Examples:
        tokens = Ragged.from_tensors(tensors, "tokens")
        return cls(
            tokens, Pairs.from_tensors(tensors, bank), tensors["training"], tensors["held_out"], tensors.get("styles")
        )

    def tensors(self) -> dict[str, Tensor]:
        split = {"training": self.training, "held_out": self.held_out}
        styles = {} if self.styles is None else {"styles": self.styles}
        return self.tokens.tensors("tokens") | self.pairs.tensors() | split | styles

    def epoch(self, number: int, size: int, batch_size: int, seed: int) -> list[Tensor]:
        """The sentences of each batch of an epoch of `size` sentences.

        Epochs are cut from one shuffled pass over the corpus after another, so each sentence gets its turn
        whatever their size. A batch holds sentences of like length, which halves the padding.
        """
        count, start = len(self.training), number * size
        passes = range(start // count, (start + size - 1) // count + 1)
        order = torch.cat([torch.randperm(count, generator=generator_of(seed, "pass", p)) for p in passes])
        sentences = self.training[order[start % count :][:size]]
        generator = generator_of(seed, "epoch", number)
        # Without the jitter, whole batches would teach that every sentence ends at the same word.
        lengths = self.tokens.lengths()[sentences] + 4 * torch.rand(size, generator=generator)
        batches = sentences[lengths.argsort(stable=True)].split(batch_size)
        return [batches[index] for index in torch.randperm(len(batches), generator=generator).tolist()]

    def batch(
        self,
        sentences: Tensor,
        generator: torch.Generator,
        rank: int = 0,
        workers: int = 1,
        sampler: TokenSampler | None = None,
    ) -> Batch:
        """Every worker draws regions for the whole batch and takes its own share."""
        drawn, tokens = self.pairs.draw(sentences, generator), self.tokens.take(sentences)
        # A worker with no share must still join the all-reduce: it runs a sentence that has no targets.
        idle = rank >= len(sentences)
        share = torch.tensor([0]) if idle else torch.arange(rank, len(sentences), workers)
        words, _ = tokens.take(share).padded(PAD)
        targets, conditioning = ended(words), self.pairs.conditioning(drawn.take(share))
        if len(self.pairs.unpaired):
            images = torch.randint(len(self.pairs.unpaired), sentences.shape, generator=generator)[share]
            conditioning = replace(conditioning, unpaired=self.pairs.unpaired.take(images).padded(NO_CONCEPT)[0])
        return Batch(
            conditioning=replace(conditioning, styles=None if self.styles is None else self.styles[sentences[share]]),
            inputs=functional.pad(words, (1, 0), value=START),
            targets=torch.full_like(targets, PAD) if idle else targets,
            total_targets=len(tokens.values) + len(sentences),
            sample=sampler.draw(tokens.values, generator) if sampler else None,
        )
