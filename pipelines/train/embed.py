"""The embeddings of a corpus: from the cache, from the encoder on Ray Data, and from the student."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from uncap.cluster.actors import Fatal, run_on_actors
from uncap.cluster.connection import Cluster
from uncap.cluster.preflight import check_nodes
from uncap.cluster.resources import inference_workers, nodes_of
from uncap.models.encoders.base import Encoder
from uncap.models.matched.student import Student, covering_order
from uncap.models.matching.base import MatchingConfig
from uncap.models.text.hashes import text_hash
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision_models import kind_of, load_encoder
from uncap.pipelines.progress import count, progress
from uncap.pipelines.stored.embeddings import EmbeddingCache

log = logging.getLogger(__name__)

FEW = 1000
"""Up to this many sentences, starting workers takes longer than they save."""
JOB = 250
_TAUGHT = 9000  # The student's memory grows with the square of its sample.
_TRIED = 2 / 3  # Of `matching.embedded`: the student is checked once so many are done.
_CHECKING = 0.1


class Embedder:
    def __init__(self, identity: VisionIdentity, precision: str, rough: bool = False) -> None:
        encoder = load_encoder(identity, precision)
        self._embed = encoder.embed_roughly if rough else encoder.embed

    def __call__(self, sentences: list[str]) -> Tensor:
        return self._embed(sentences)


def _encoded(
    encoder: Encoder, sentences: Sequence[str], cluster: Cluster | None, precision: str, rough: bool = False
) -> Tensor:
    """Each job goes into the cache as it ends, so a stopped command continues."""
    identity, cache = encoder.identity, EmbeddingCache(encoder, precision, rough)
    found = cache.find(sentences)
    # Sentences of like length share a batch.
    if waiting := sorted((sentence for sentence in sentences if sentence not in found), key=len):
        jobs = [waiting[start : start + JOB] for start in range(0, len(waiting), JOB)]
        results: Iterator[Tensor | Fatal] = map(encoder.embed_roughly if rough else encoder.embed, jobs)
        if cluster and len(waiting) > FEW:
            check_nodes(cluster, prepare=partial(kind_of(identity).locate, identity))
            workers = inference_workers(nodes_of(cluster), len(jobs), cluster.gpus)
            make_worker = partial(Embedder, identity, precision, rough)
            results = run_on_actors(make_worker, jobs, workers, cluster.wait_seconds, True, cluster)
        log.info(f"Embedding {count(len(waiting), 'sentence')} with {identity.weights}.")
        with progress("Embedding sentences", len(sentences)) as advance:
            for job, embeddings in zip(jobs, results, strict=True):
                if isinstance(embeddings, Fatal):
                    raise RuntimeError("the workers that embed sentences keep dying. Do they have enough memory?")
                cache.add(job, embeddings)
                found |= dict(zip(job, embeddings, strict=True))
                advance(len(found))
    return torch.stack([found[sentence] for sentence in sentences])


def embed_sentences(
    identity: VisionIdentity,
    sentences: Sequence[str],
    config: MatchingConfig,
    cluster: Cluster | None,
    precision: str = "auto",
) -> Tensor:
    """(sentences, width), in float16. Which pass through the encoder does not depend on what the cache holds."""
    # On the CPU, so that this process holds no GPU memory that the workers will want.
    encoder = load_encoder(identity, precision, torch.device("cpu"))
    return encoder.embed_whole(sentences, partial(_embedded, encoder, config, cluster, precision))


def _embedded(
    encoder: Encoder, config: MatchingConfig, cluster: Cluster | None, precision: str, sentences: Sequence[str]
) -> Tensor:
    """Of texts that fit the encoder's window, so the cache is never asked for a long one."""
    distinct = sorted({sentence.lower() for sentence in sentences}, key=text_hash)
    rows = {sentence: row for row, sentence in enumerate(distinct)}
    wanted = torch.tensor([rows[sentence.lower()] for sentence in sentences])
    if config.embedded is None or len(distinct) <= config.embedded:
        return _encoded(encoder, distinct, cluster, precision)[wanted]
    pieces = encoder.pieces(distinct)
    student, taught = Student(pieces, encoder.piece_vectors), max(_TAUGHT, 2 * config.embedded)
    first = round(_TRIED * config.embedded)
    checks, order = _sampled(covering_order(pieces), first, taught)

    def encoded(numbers: Tensor, rough: bool = False) -> Tensor:
        return _encoded(encoder, [distinct[number] for number in numbers.tolist()], cluster, precision, rough)

    found = encoded(order[:first])
    explained, distance = student.checked(order[:first], found, checks)
    log.info(f"With {count(first, 'sentence')} embedded, the student is off by {distance:.2f} on the others.")
    suffices = explained >= config.explained and distance <= (config.tolerance or math.inf)
    known = order[: config.embedded * (1 if suffices else config.growth)]
    # Where the student suffices, it would hand the rough way's errors on to all the others.
    if encoder.has_rough_way and not suffices:
        # The rough way errs partly in one direction, which the sentences that took both ways show.
        both, rest = encoded(torch.cat([known[:checks], known[first:]]), True).float().tensor_split([checks])
        found = torch.cat([found, functional.normalize(rest + (found[:checks] - both).mean(dim=0)).half()])
    else:
        found = torch.cat([found, encoded(known[first:])])
    if len(known) == len(distinct):
        return found[known.argsort()][wanted]
    if explained < config.explained and student.checked(known[:taught], found[:taught], checks)[0] < config.explained:
        log.warning("The student predicts these sentences poorly. matching.embedded=null embeds them all, more slowly.")
    predicted = student.predict(known[:taught], found[:taught], torch.arange(len(distinct)))
    return predicted.index_put_((known,), found)[wanted]


def _sampled(covering: Tensor, first: int, taught: int) -> tuple[int, Tensor]:
    """How many sentences check the student, and all in the order in which they are embedded, with those first.

    They are numbered by their hashes. So the checks are a fair sample of those that the student would predict, and
    beyond what it learns from, those come first that a model keeps for retrieval.
    """
    checks = round(_CHECKING * first)
    drawn = covering[first - checks :].sort().values[:checks]
    order = torch.cat([drawn, covering[~torch.isin(covering, drawn)]])
    return checks, torch.cat([order[:taught], order[taught:].sort().values])
