"""Which pictures a person should review: those that are typical, and unlike each other.

This is TypiClust's aim (Hacohen et al.), met by greedy facility location: each choice is the picture that most raises
how like their nearest reviewed picture all the others are. Unlike k-means centres, any first few are a good choice.
"""

import heapq
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.ragged import even_sample
from uncap.models.matching.base import SAME_PICTURE

_SAMPLE, _FROM_A_SAMPLE = 4000, 1000


def chosen_for_review(embeddings: Tensor, count: int, reviewed: Tensor | None = None) -> list[int]:
    """The numbers of up to `count` rows of the (images, width) embeddings, the most useful first.

    reviewed: (pictures, width), of those that have been reviewed, whether they are among the images or not.
    Fewer are returned when only blank pictures are left, and copies of those that are chosen or reviewed.
    """
    filled = embeddings.any(dim=1).nonzero()[:, 0]
    if not len(filled):
        return []
    # This sorts them too, so the choice does not depend on the order of the images.
    distinct, copy_of = embeddings[filled].float().unique(dim=0, return_inverse=True)
    first = filled.new_zeros(len(distinct)).scatter_reduce(0, copy_of, filled, "amin", include_self=False)
    known = distinct[:0] if reviewed is None or not reviewed.numel() else reviewed[reviewed.any(dim=1)].float()
    # All of a field's images are alike, so the cosine is of how they differ from its mean. Shortening the mean a little
    # leaves a direction to pictures that are all the same.
    centre = 0.99 * distinct.mean(dim=0)
    keys, known = functional.normalize(distinct - centre), functional.normalize(known - centre)
    return first[list(islice(_in_order(keys, known), count))].tolist()


def _in_order(keys: Tensor, known: Tensor) -> Iterator[int]:
    """A large collection is taken a sample at a time, which bounds the time and the memory."""
    left = torch.arange(len(keys))
    while len(left):
        sample = left[even_sample(len(left), _SAMPLE)]
        likeness, covered = keys[sample] @ keys[sample].T, torch.zeros(len(sample))
        for some in known.split(_SAMPLE) if len(known) else ():
            covered = covered.maximum((keys[sample] @ some.T).amax(dim=1))
        # A picture counts once, however often it was saved again: a shop's placeholder is not typical.
        copies = (covered >= SAME_PICTURE) | (likeness >= SAME_PICTURE).tril_(-1).any(dim=1)
        order = _most_covering(likeness, covered.masked_fill(copies, 1), ~copies)
        chosen = []
        for place in islice(order, _FROM_A_SAMPLE if len(sample) < len(left) else None):
            chosen.append(int(sample[place]))
            yield chosen[-1]
        known = torch.cat([known, keys[chosen]])
        left = left[~torch.isin(left, torch.cat([sample[copies], left.new_tensor(chosen)]))]


def _most_covering(likeness: Tensor, covered: Tensor, candidates: Tensor) -> Iterator[int]:
    """covered: (n,), each picture's likeness to its nearest reviewed one.

    A candidate's gain only falls as others are chosen, so only the leader's needs working out again (Minoux).
    """

    def entry(place: int) -> tuple[float, int]:
        return -float((likeness[place] - covered).clamp_(min=0).sum()), place

    queue = sorted(map(entry, candidates.nonzero()[:, 0].tolist()))
    while queue:
        leader = entry(heapq.heappop(queue)[1])
        if queue and leader > queue[0]:
            heapq.heappush(queue, leader)
        else:
            covered = covered.maximum(likeness[leader[1]])
            yield leader[1]
