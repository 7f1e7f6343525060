"""The one training loop. It is data-parallel wherever torch.distributed has been set up, and knows no more."""

import json
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import torch
from pydantic import Field
from safetensors.torch import load, save
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from uncap.models.captioners.base import Captioner
from uncap.models.captioners.features import FeatureReader
from uncap.models.captioners.transformer import Transformer
from uncap.models.core.config import Config
from uncap.models.core.devices import has_bf16
from uncap.models.core.errors import InputError
from uncap.models.text.vocabulary import PAD
from uncap.models.training.examples import Batch, Examples, generator_of, seed_of
from uncap.models.training.losses import Loss, caption_loss
from uncap.models.training.optimiser import Optimiser
from uncap.models.training.sampled_softmax import TokenSampler
from uncap.models.training.self_critical import SelfCritic
from uncap.models.training.teams import RATE, ROUND, Teams, dealt

_FALLING = 0.7  # The linear schedule falls over this last share of training.


class TrainingConfig(Config):
    epochs: int = Field(default=5, ge=1)
    """The number of epochs."""
    min_epoch: int = Field(default=4000, ge=1)
    """An epoch has at least this many sentences; a smaller corpus is gone through again."""
    max_epoch: int | None = Field(default=25_000, ge=1)
    """An epoch has at most this many sentences, and the next takes up where it stopped; null for all."""
    batch_size: int = Field(default=100, ge=1)
    """Sentences in a step, over all the workers that share it."""
    optimiser: Literal["adam", "muon"] = "adam"
    """muon: Muon for the linear layers, which then need about half the sentences, and Adam for the rest."""
    learning_rate: float = Field(default=3.5e-3, gt=0)
    """The highest learning rate."""
    schedule: Literal["cosine", "linear", "steps", "constant"] = "cosine"
    """cosine and linear: a warm-up over 5% of training, and down to zero. steps: times 0.8 every 3 epochs."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """Adam's first beta, and Muon's momentum."""
    weight_decay: float = Field(default=0.05, ge=0)
    """Decoupled weight decay on the matrices."""
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """The share of each target that is spread over the vocabulary."""
    max_gradient_norm: float | None = Field(default=1.0, gt=0)
    """Gradients are clipped to this norm; null for no clipping."""
    self_critical_epochs: int = Field(default=0, ge=0)
    """Further epochs of self-critical training with a CIDEr reward."""
    self_critical_rate: float = Field(default=2e-4, gt=0)
    """The learning rate of those."""
    self_critical_samples: int = Field(default=4, ge=1)
    """Captions sampled for each sentence. One must beat the greedy caption, as in SRE; several, each other's mean."""
    precision: Literal["auto", "fp32"] = "auto"
    """auto: matrix products are in bf16 where the GPU or processor has it. The weights stay fp32."""
    checkpoint_steps: int = Field(default=500, ge=1)
    """A checkpoint is written after every epoch, and after this many steps."""

    @property
    def all_epochs(self) -> int:
        return self.epochs + self.self_critical_epochs

    def epoch_size(self, sentences: int) -> int:
        return min(max(sentences, self.min_epoch), self.max_epoch or 2**62)

    def steps_per_epoch(self, sentences: int) -> int:
        return math.ceil(self.epoch_size(sentences) / self.batch_size)


def _parallel(learner: FeatureReader, group: Any = None) -> nn.Module:
    """Every worker has the same buffers, and the gradients are reduced where they lie."""
    unsynced: dict[str, Any] = {"forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers": False}
    return DistributedDataParallel(learner, process_group=group, gradient_as_bucket_view=True, **unsynced)


class Trainer:
    """All randomness follows from the seed and the step, so a restored run goes on exactly as it would have."""

    def __init__(
        self,
        learner: FeatureReader,
        examples: Examples,
        config: TrainingConfig,
        seed: int,
        device: torch.device,
        loss: Loss = caption_loss,
    ) -> None:
        self._criterion = loss
        self.examples, self.config, self.seed, self.device = examples, config, seed, device
        learner.adapt(examples.pairs.bank)
        self._sampler = None
        if isinstance(learner, Transformer) and (size := learner.config.sampled_softmax):
            self._sampler = TokenSampler(examples.tokens, len(learner.word_bias), size)
            learner.word_bias.data.copy_(self._sampler.first_biases(config.label_smoothing))
        self.learner = learner.to(device)
        self.rank, self.workers = 0, 1
        if distributed.is_available() and distributed.is_initialized():
            self.rank, self.workers = distributed.get_rank(), distributed.get_world_size()
        # Teams were measured only with Muon, whose steps are all of one size.
        apart = self.workers > 1 and config.optimiser == "muon" and not config.self_critical_epochs
        self._teams = teams = Teams() if apart else None
        self._place, self._sharing = (teams.rank, teams.workers) if teams else (self.rank, self.workers)
        self._network: nn.Module = learner if self._sharing == 1 else _parallel(learner, teams and teams.group)
        self._mixed = config.precision == "auto" and has_bf16(device)
        layers = [one for one in learner.modules() if isinstance(one, nn.Linear) and config.optimiser == "muon"]
        self._optimiser = Optimiser(
            learner.parameters(),
            [layer.weight for layer in layers],
            config.momentum**2 if teams else config.momentum,  # A team remembers as far back, in half the steps.
            config.weight_decay,
            torch.bfloat16 if self._mixed else torch.float32,
        )
        self.steps_per_epoch = config.steps_per_epoch(len(examples.training))
        self.total_steps = config.all_epochs * self.steps_per_epoch
        self._plain_steps = config.epochs * self.steps_per_epoch
        self.step = 0
        self.history: list[dict[str, float]] = []
        self._epoch_sums = torch.zeros(2, dtype=torch.float64, device=device)  # loss, targets
        self._own_sums = self._epoch_sums.clone()  # This worker's, since the last checkpoint.

    def steps(self, until: int | None = None) -> Iterator[bool]:
        """Trains to the end, or up to a step. Yields after each step, or round, whether a checkpoint is due."""
        config, until = self.config, until or self.total_steps
        while self.step < until:
            epoch, done = divmod(self.step, self.steps_per_epoch)
            batches = self._batches(epoch)[done:][: until - self.step]
            spares = self._batches(config.all_epochs + epoch)[done:] if self._teams else []
            while batches:
                to_checkpoint = config.checkpoint_steps - self.step % config.checkpoint_steps
                count = min(ROUND if self._teams else 1, len(batches), to_checkpoint)
                if self._teams:
                    self._learn_apart(self._teams, batches[:count], spares[0])
                else:
                    self._learn(batches[0], self.learning_rate())
                    self.step += 1
                del batches[:count], spares[:count]
                epoch_ends = self.step % self.steps_per_epoch == 0
                if due := epoch_ends or self.step == until or self.step % config.checkpoint_steps == 0:
                    self._epoch_sums += self._summed(self._own_sums)
                    self._own_sums.zero_()
                    if self._teams:
                        self._teams.average(value for _, value in sorted(self._optimiser.state.items()))
                if epoch_ends:
                    self._record(epoch + 1)
                yield due

    def _batches(self, epoch: int) -> list[Tensor]:
        size = self.config.epoch_size(len(self.examples.training))
        return self.examples.epoch(epoch, size, self.config.batch_size, self.seed)

    def _learn_apart(self, teams: Teams, batches: list[Tensor], spare: Tensor) -> None:
        first, end, lengths = self.step, self.step + len(batches), self.examples.tokens.lengths()
        batches = batches + [spare] * (len(batches) % 2)
        own = dealt([len(batch) * int(lengths[batch].max()) for batch in batches])[teams.number]
        for turn, place in enumerate(own):
            self.step = min(first + 2 * turn + teams.number, end - 1)
            self._learn(batches[place], RATE * self.learning_rate())
        teams.average(weight for weight in self.learner.parameters() if weight.requires_grad)
        self.step = end

    def backward(self, sentences: Tensor) -> Tensor:
        """Leaves the gradient of the whole batch's mean loss on every worker that shares it.

        Returns this worker's summed loss and its number of targets, or else its summed reward and sentences.
        """
        self._network.train().zero_grad()
        # torch.manual_seed takes a millisecond for each step, over back ends that are not in use.
        seed_device = torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed
        seed_device(seed_of(self.seed, "dropout", self.step, self.rank))
        generator = generator_of(self.seed, "mining", self.step)
        batch = self.examples.batch(sentences, generator, self._place, self._sharing, self._sampler).to(self.device)
        if self.step < self._plain_steps:
            loss = self._loss(self._network, batch, self.config.label_smoothing)
            sums, whole = [loss.detach(), (batch.targets != PAD).sum()], batch.total_targets
        else:
            loss, reward = self._critic.loss(self._network, batch, self.config.self_critical_samples)
            sums, whole = [reward, (batch.targets[:, 0] != PAD).sum()], len(sentences)
        loss = loss / whole
        if isinstance(self.learner, Captioner) and (side := self.learner.side_loss(batch.conditioning)) is not None:
            loss = loss + (side * (batch.targets[:, 0] != PAD)).sum() / len(sentences)
        # The all-reduce averages over workers, whose shares differ in size.
        (loss * self._sharing).backward()
        return torch.stack(sums)

    @cached_property
    def _critic(self) -> SelfCritic:
        assert isinstance(self.learner, Captioner)
        return SelfCritic(self.learner, self.examples.tokens.take(self.examples.training))

    def _learn(self, sentences: Tensor, rate: float) -> None:
        self._own_sums += self.backward(sentences)
        if self.config.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.learner.parameters(), self.config.max_gradient_norm)
        self._optimiser.step(rate)

    def learning_rate(self) -> float:
        if self.step >= self._plain_steps:
            return self.config.self_critical_rate
        if self.config.schedule == "constant":
            return self.config.learning_rate
        if self.config.schedule == "steps":
            return self.config.learning_rate * 0.8 ** (self.step // self.steps_per_epoch // 3)
        warmth = min(1.0, (self.step + 1) / (0.05 * self._plain_steps))
        if self.config.schedule == "linear":
            return self.config.learning_rate * min(warmth, (1 - self.step / self._plain_steps) / _FALLING)
        return self.config.learning_rate * warmth * (1 + math.cos(math.pi * self.step / self._plain_steps)) / 2

    def _loss(self, network: nn.Module, batch: Batch, smoothing: float) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._mixed):
            return self._criterion(network, batch, smoothing)

    def _summed(self, values: Tensor) -> Tensor:
        if self.workers > 1:
            distributed.all_reduce(values)
        return values

    @torch.no_grad()
    def held_out(self) -> dict[str, float]:
        """Cross-entropy per word, on the same inputs every time; and the greedy reward, if it is to be trained on."""
        if not len(self.examples.held_out):
            return {}
        self.learner.eval()
        sums = torch.zeros(3, device=self.device)
        generator, rewarded = generator_of("held out"), self.config.self_critical_epochs > 0
        for sentences in self.examples.held_out.split(self.config.batch_size):
            batch = self.examples.batch(sentences, generator, self.rank, self.workers).to(self.device)
            sums[:2] += torch.stack([self._loss(self.learner, batch, 0.0), (batch.targets != PAD).sum()])
            if rewarded:
                sums[2] += self._critic.rewards(batch, 0)[1].sum()
        loss, targets, reward = self._summed(sums).tolist()
        rewards = {"held_out_reward": reward / len(self.examples.held_out)} if rewarded else {}
        return {"held_out_loss": loss / targets} | rewards

    def _record(self, epoch: int) -> None:
        total, count = self._epoch_sums.tolist()
        if not math.isfinite(total):
            raise InputError(f"training diverged in epoch {epoch}. Lower training.learning_rate.")
        self._epoch_sums.zero_()
        measure = "loss" if epoch <= self.config.epochs else "reward"
        self.history.append({"epoch": epoch, "step": self.step, measure: total / count} | self.held_out())

    def checkpoint(self) -> bytes:
        tensors = {f"learner.{name}": value for name, value in self.learner.learned().items()}
        tensors |= {f"optimiser.{name}": value for name, value in self._optimiser.state.items()}
        notes = bytearray(json.dumps({"step": self.step, "history": self.history}).encode())
        return save(tensors | {"epoch_sums": self._epoch_sums, "notes": torch.frombuffer(notes, dtype=torch.uint8)})

    def restore(self, checkpoint: bytes) -> None:
        tensors = load(checkpoint)
        self.learner.load_learned(_section(tensors, "learner."))
        self._optimiser.restore(_section(tensors, "optimiser."))
        self._epoch_sums.copy_(tensors["epoch_sums"])
        notes = json.loads(tensors["notes"].numpy().tobytes())
        self.step, self.history = notes["step"], notes["history"]


def read_checkpoint(checkpoint: bytes) -> tuple[dict[str, Tensor], list[dict[str, float]]]:
    """The weights, and the losses of each epoch."""
    tensors = load(checkpoint)
    return _section(tensors, "learner."), json.loads(tensors["notes"].numpy().tobytes())["history"]


def _section(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
