"""Self-critical training (SRE, equations 13 and 14): sampled captions are rewarded for beating a baseline."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from uncap.models.captioners.base import Captioner
from uncap.models.core.ragged import Ragged
from uncap.models.metrics.cider import Cider
from uncap.models.pairing.conditioning import Conditioning
from uncap.models.text.vocabulary import END, PAD, START, UNKNOWN
from uncap.models.training.examples import Batch, ended

_DOCUMENTS = 100_000
_UNWRITTEN = [PAD, START, UNKNOWN]


@torch.no_grad()
def roll_out(captioner: Captioner, conditioning: Conditioning, samples: int, max_length: int) -> Tensor:
    """(batch, 1 + samples, length) tokens: each scene's greedy caption and sampled ones, with their end tokens."""
    decoding, device = captioner.begin(conditioning, 1 + samples, max_length), conditioning.concepts.device
    captions = torch.full((len(conditioning), 1 + samples, max_length), PAD, device=device)
    last, rows = torch.full_like(captions[..., 0], START), torch.arange(len(conditioning), device=device)
    for length in range(max_length):
        logits = decoding.step(last).float()
        logits[..., _UNWRITTEN] = -torch.inf
        # Inverting the cumulative sum takes one random number a caption, where `multinomial` takes one a word.
        reached = logits[:, 1:].softmax(dim=-1).cumsum(dim=-1)
        sampled = torch.searchsorted(reached, reached[..., -1:] * (1 - torch.rand_like(reached[..., -1:])))[..., 0]
        chosen = torch.cat([logits[:, :1].argmax(dim=-1), sampled], dim=1)
        captions[rows, :, length] = last = chosen.masked_fill((last == END) | (last == PAD), PAD)
        going = ((last != END) & (last != PAD)).any(dim=1).nonzero()[:, 0]
        if not len(going):
            return captions[..., : length + 1]
        if len(going) < len(rows):
            decoding.follow(going, torch.arange(1 + samples, device=device).expand(len(going), -1))
            last, rows = last[going], rows[going]
    return captions


class SelfCritic:
    """The reward is CIDEr against the source sentence. It counts the end token, or captions would end in "with a"."""

    def __init__(self, captioner: Captioner, corpus: Ragged) -> None:
        sample, _ = corpus.take(torch.arange(0, len(corpus), len(corpus) // _DOCUMENTS + 1)).padded(PAD)
        self._captioner, self._cider, self._max_length = (
            captioner,
            Cider.of(ended(sample)[:, None]),
            sample.shape[1] + 1,
        )

    def rewards(self, batch: Batch, samples: int) -> tuple[Tensor, Tensor]:
        """The roll-outs, and their (batch, 1 + samples) rewards. A sentence without targets earns nothing."""
        captions = roll_out(self._captioner.eval(), batch.conditioning, samples, self._max_length)
        return captions, self._cider(captions.cpu(), batch.targets.cpu()[:, None]).to(captions.device, torch.float32)

    def loss(self, network: nn.Module, batch: Batch, samples: int) -> tuple[Tensor, Tensor]:
        """The summed loss of equation 14, and the summed greedy reward. `network` is the captioner, perhaps wrapped."""
        captions, rewards = self.rewards(batch, samples)
        greedy, earned = rewards[:, :1], rewards[:, 1:]
        # Early on, nearly every sample loses to the greedy caption, and the gradient is mostly noise.
        baseline = greedy if samples == 1 else (earned.sum(dim=1, keepdim=True) - earned) / (samples - 1)
        sampled = captions[:, 1:].flatten(0, 1)
        wanted = sampled != PAD
        # cuDNN differentiates an LSTM in training mode only; dropout stays off, as it was for the sample.
        for module in self._captioner.modules():
            module.training = isinstance(module, nn.RNNBase)
        conditioning = batch.conditioning[torch.arange(len(sampled), device=sampled.device) // samples]
        logits = network(conditioning, functional.pad(sampled[:, :-1], (1, 0), value=START), wanted)
        advantage = (earned - baseline).reshape(-1, 1).expand_as(sampled)[wanted]
        # As in sampling; or every caption could be made less likely by favouring a token that is never drawn.
        logits = logits.float().index_fill(1, sampled.new_tensor(_UNWRITTEN), -torch.inf)
        surprise = functional.cross_entropy(logits, sampled[wanted], reduction="none")
        return (advantage * surprise).sum() / samples, greedy.sum()
