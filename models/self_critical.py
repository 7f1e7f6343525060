"""Self-critical training (SRE, equations 13 and 14): sampled captions are rewarded for beating the greedy one."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from uncap.models.captioners.base import Captioner
from uncap.models.examples import Batch, ended
from uncap.models.metrics.cider import Cider
from uncap.models.ragged import Ragged
from uncap.models.scenes import Scenes
from uncap.models.text.vocabulary import END, PAD, START, UNKNOWN

_DOCUMENTS = 100_000


@torch.no_grad()
def roll_out(captioner: Captioner, scenes: Scenes, max_length: int) -> Tensor:
    """(batch, 2, length) tokens: each scene's greedy caption and a sampled one, with their end tokens."""
    decoding = captioner.begin(scenes, 2, max_length)
    last = torch.full((len(scenes), 2), START, device=scenes.concepts.device)
    done = torch.zeros_like(last, dtype=torch.bool)
    steps: list[Tensor] = []
    while len(steps) < max_length and not done.all():
        logits = decoding.step(last).float()
        logits[..., [PAD, START, UNKNOWN]] = -torch.inf
        # Inverting the cumulative sum takes one random number a caption, where `multinomial` takes one a word.
        reached = logits[:, 1].softmax(dim=-1).cumsum(dim=-1)
        sampled = torch.searchsorted(reached, reached[:, -1:] * (1 - torch.rand_like(reached[:, -1:])))[:, 0]
        last = torch.stack([logits[:, 0].argmax(dim=-1), sampled], dim=1).masked_fill(done, PAD)
        steps.append(last)
        done = done | (last == END)
    return torch.stack(steps, dim=2)


class SelfCritic:
    """The reward is CIDEr against the source sentence. It counts the end token, or captions would end in "with a"."""

    def __init__(self, corpus: Ragged) -> None:
        sample, _ = corpus.take(torch.arange(0, len(corpus), len(corpus) // _DOCUMENTS + 1)).padded(PAD)
        self._cider, self._max_length = Cider.of(ended(sample)[:, None]), sample.shape[1] + 1

    def rewards(self, captioner: Captioner, batch: Batch) -> tuple[Tensor, Tensor]:
        """The roll-outs, and their (batch, 2) rewards. A sentence without targets earns nothing."""
        captions = roll_out(captioner.eval(), batch.scenes, self._max_length)
        return captions, self._cider(captions.cpu(), batch.targets.cpu()[:, None]).to(captions.device, torch.float32)

    def loss(self, captioner: Captioner, network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        """The summed loss of equation 14, and the summed greedy reward. `network` is the captioner, perhaps wrapped."""
        captions, rewards = self.rewards(captioner, batch)
        sampled = captions[:, 1]
        wanted = sampled != PAD
        # cuDNN differentiates an LSTM in training mode only; dropout stays off, as it was for the sample.
        for module in captioner.modules():
            module.training = isinstance(module, nn.RNNBase)
        logits = network(batch.scenes, functional.pad(sampled[:, :-1], (1, 0), value=START), wanted)
        advantage = (rewards[:, 1] - rewards[:, 0])[:, None].expand_as(sampled)[wanted]
        surprise = functional.cross_entropy(logits.float(), sampled[wanted], reduction="none")
        return (advantage * surprise).sum(), rewards[:, 0].sum()
