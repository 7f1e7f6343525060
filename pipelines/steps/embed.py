"""The embeddings of a corpus: from the cache, from the encoder on Ray Data, and from the student."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from uncap.cluster.actors import Fatal, run_on_actors
from uncap.cluster.connection import Cluster
from uncap.cluster.preflight import check_nodes
from uncap.cluster.resources import inference_workers, nodes_of
from uncap.models.matching.student import covering_order, predict
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision.encoders.base import Encoder
from uncap.models.vision.registry import kind_of, load_encoder
from uncap.pipelines.steps.progress import count, progress
from uncap.pipelines.stored.embeddings import EmbeddingCache, text_hash

log = logging.getLogger(__name__)

FEW = 1000
"""Up to this many sentences, starting workers takes longer than they save."""
_JOB = 250


class _Embedder:
    def __init__(self, identity: VisionIdentity) -> None:
        self._encoder = load_encoder(identity)

    def __call__(self, sentences: list[str]) -> Tensor:
        return self._encoder.embed(sentences)


def _exact(encoder: Encoder, sentences: Sequence[str], cluster: Cluster | None) -> Tensor:
    """Each job goes into the cache as it ends, so a stopped command continues."""
    identity, cache = encoder.identity, EmbeddingCache(encoder.identity)
    found = cache.find(sentences)
    if waiting := [sentence for sentence in sentences if sentence not in found]:
        jobs = [waiting[start : start + _JOB] for start in range(0, len(waiting), _JOB)]
        results: Iterator[Tensor | Fatal] = map(encoder.embed, jobs)
        if cluster and len(waiting) > FEW:
            check_nodes(cluster, prepare=partial(kind_of(identity).locate, identity))
            workers = inference_workers(nodes_of(cluster), len(jobs), cluster.gpus)
            results = run_on_actors(partial(_Embedder, identity), jobs, workers, cluster.wait_seconds, True, cluster)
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
    identity: VisionIdentity, sentences: Sequence[str], most: int | None, cluster: Cluster | None
) -> Tensor:
    """(sentences, width), in float16. At most `most` pass through the encoder, whatever else the cache holds."""
    # On the CPU, so that this process holds no GPU memory that the workers will want.
    encoder = load_encoder(identity, device=torch.device("cpu"))
    distinct = sorted({sentence.lower() for sentence in sentences}, key=text_hash)
    if most is None or len(distinct) <= most:
        embeddings = _exact(encoder, distinct, cluster)
    else:
        pieces = encoder.pieces(distinct)
        known = covering_order(pieces)[:most]
        exact = _exact(encoder, [distinct[number] for number in known.tolist()], cluster)
        embeddings = predict(pieces, known, exact, encoder.piece_vectors)
    rows = {sentence: row for row, sentence in enumerate(distinct)}
    return embeddings[[rows[sentence.lower()] for sentence in sentences]]
