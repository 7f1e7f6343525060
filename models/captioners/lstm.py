"""SRE's captioner: the explorer, and an LSTM that attends to its output (equations 9 to 11)."""

from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor, nn

from uncap.models.captioners.base import Captioner, Decoding
from uncap.models.captioners.dropout import Dropout
from uncap.models.captioners.explorer import Explorer, ExplorerConfig, masked_softmax
from uncap.models.scenes import NO_CONCEPT, Inventory, Scenes


class LstmConfig(ExplorerConfig):
    attention: bool = True
    """Whether each word attends to the explorer's output (equation 9), or reads its mean."""
    dropout: float = Field(default=0.2, ge=0, lt=1)
    """Dropout on the LSTM's input and output."""


@dataclass(frozen=True)
class Memory:
    """mean: (batch, width), of the concepts. rows: (batch, n, width), with their mask and their attention keys."""

    mean: Tensor
    rows: Tensor
    present: Tensor
    keys: Tensor

    def __getitem__(self, images: Tensor) -> "Memory":
        return Memory(self.mean[images], self.rows[images], self.present[images], self.keys[images])


class AttentionLstm(Captioner):
    def __init__(self, config: LstmConfig, inventory: Inventory) -> None:
        super().__init__(inventory, config.width)
        self.config = config
        self.explorer = Explorer(config)
        self.lstm = nn.LSTM(2 * config.width, config.width, batch_first=True)
        self.key = nn.Linear(config.width, config.attention_width, bias=False)
        self.query = nn.Linear(config.width, config.attention_width, bias=False)
        self.score = nn.Linear(config.attention_width, 1, bias=False)
        self.words = nn.Linear(2 * config.width, inventory.vocabulary)
        self.dropout = Dropout(config.dropout)
        nn.init.normal_(self.embedding.weight, std=0.5)

    def encode(self, scenes: Scenes) -> Memory:
        concepts, present = self.embed_concepts(scenes.concepts), scenes.concepts != NO_CONCEPT
        mean = concepts.sum(dim=1) / present.sum(dim=1, keepdim=True).clamp(min=1)
        rows, present = self.explorer(concepts, self.term_kinds[scenes.concepts], present)
        return Memory(mean, rows, present, self.key(rows))

    def inputs(self, tokens: Tensor, memory: Memory) -> Tensor:
        """(batch, k) tokens -> (batch, k, 2 × width): each word beside the mean concept."""
        words = self.embedding(tokens)
        return self.dropout(torch.cat([words, memory.mean[:, None].expand_as(words)], dim=-1))

    def attend(self, states: Tensor, memory: Memory) -> Tensor:
        """(batch, k, width) states -> (batch, k, 2 × width): each beside what it attends to (equations 9 and 10)."""
        scores = self.score(torch.tanh(memory.keys[:, None] + self.query(states)[:, :, None]))[..., 0]
        weights = masked_softmax(scores * self.config.attention, memory.present[:, None])
        return torch.cat([weights @ memory.rows, states], dim=-1)

    def forward(self, scenes: Scenes, tokens: Tensor, wanted: Tensor) -> Tensor:
        memory = self.encode(scenes)
        states, _ = self.lstm(self.inputs(tokens, memory))
        return self.words(self.dropout(self.attend(states, memory)[wanted]))

    def begin(self, scenes: Scenes, beams: int, max_length: int) -> Decoding:
        return _LstmDecoding(self, scenes, beams)


class _LstmDecoding(Decoding):
    def __init__(self, captioner: AttentionLstm, scenes: Scenes, beams: int) -> None:
        self.captioner, self.memory = captioner, captioner.encode(scenes)
        zeros = self.memory.mean.new_zeros(1, len(scenes) * beams, captioner.config.width)
        self.state = (zeros, zeros)

    def step(self, tokens: Tensor) -> Tensor:
        inputs = self.captioner.inputs(tokens, self.memory).flatten(0, 1)[:, None]
        states, self.state = self.captioner.lstm(inputs, self.state)
        return self.captioner.words(self.captioner.attend(states.view(*tokens.shape, -1), self.memory))

    def follow(self, images: Tensor, parents: Tensor) -> None:
        rows = (images[:, None] * parents.shape[1] + parents).flatten()
        self.state, self.memory = (self.state[0][:, rows], self.state[1][:, rows]), self.memory[images]
