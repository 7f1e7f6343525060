import itertools
import random
from functools import partial

import pytest
import torch

from uncap.models.captioners.transformer import Transformer, TransformerConfig, _FixedDecoding
from uncap.models.core.ragged import Ragged
from uncap.models.matching.datastore import Neighbours
from uncap.models.metrics.cider import Cider
from uncap.models.pairing.conditioning import CaptionerSpec, Conditioning
from uncap.models.search.beams import _best, beam_search
from uncap.models.search.config import DecodingConfig
from uncap.models.search.consensus import Consensus
from uncap.models.search.reranking import Reranker
from uncap.models.text.vocabulary import END, PAD, START, UNKNOWN
from uncap.models.vision.regions import Regions
from world import letters, regions_of

SCENES = Conditioning.of(
    Regions.stack([regions_of(("black", a, "hat", "beach"), 0) for a in ("dog", "cat")]).to(torch.float32)
)


def captioner(words, seed, unfinished=()):
    torch.manual_seed(seed)
    tokenizer = letters(words, unfinished)
    spec = CaptionerSpec.of(SCENES.regions.features.shape[2], tokenizer, ())
    network = Transformer(TransformerConfig(width=16, decoder_layers=2), spec).eval()
    network.embedding.weight.data *= 4
    return network


def search(network, **config):
    return beam_search(network, SCENES, DecodingConfig(**config))


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_finds_what_trying_every_caption_finds(seed):
    network = captioner(3, seed)
    found = search(network, beams=27, min_words=1, max_words=3, length_penalty=0, no_repeat=0)

    def chance(image, words):
        tokens = torch.tensor([[START, *words]])
        logits = network(SCENES[image : image + 1], tokens, tokens > 0)
        return float(logits.log_softmax(dim=1)[range(len(words) + 1), [*words, END]].sum().detach())

    every = [list(words) for length in (1, 2, 3) for words in itertools.product((4, 5, 6), repeat=length)]
    for image, beams in enumerate(found):
        best = max(every, key=lambda words: chance(image, words))
        assert (beams[0].tokens, beams[0].score) == (best, pytest.approx(chance(image, best), abs=1e-4))


@pytest.mark.parametrize("layers", [1, 3])
def test_a_search_from_one_vector_scores_its_beams_as_full_attention_does(layers):
    torch.manual_seed(0)
    spec, vectors = CaptionerSpec.of(4, letters(6), ()), torch.randn(5, 4)
    whole = torch.tensor([0.0, 0, 1, 1]).expand(5, 1, 4)
    regions = Regions.of(vectors[:, None], whole, torch.ones(5, 1), torch.zeros(5, 1, 0))
    network = Transformer(TransformerConfig(width=16, decoder_layers=layers), spec).eval()
    lone, config = Conditioning.of(vectors), DecodingConfig(beams=6, min_words=3, max_words=9, length_penalty=0)
    padded = Conditioning.of(regions[:, [0, 0]].keep(torch.tensor([[True, False]] * 5)))
    assert [network.encode(given)[1].shape[1] for given in (lone, padded)] == [1, 3]
    for image, beams in enumerate(beam_search(network, lone, config)):
        assert len(beams) == 6
        for words, score in beams:
            tokens = torch.tensor([[START, *words]])
            for given in (lone, padded):
                chances = network(given[image : image + 1], tokens, tokens > 0).log_softmax(dim=1).detach()
                assert score == pytest.approx(float(chances[range(len(words) + 1), [*words, END]].sum()), abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_no_caption_has_an_unknown_word_a_repeat_or_a_dangling_end(seed):
    network = captioner(6, seed, unfinished=["a"])
    network.word_bias.data[[UNKNOWN, 4]] = 9
    for beams in search(network, min_words=8, max_words=12):
        tokens = beams[0].tokens
        pairs = list(itertools.pairwise(tokens))
        assert 8 <= len(tokens) <= 12 and min(tokens) > UNKNOWN and tokens[-1] != 4
        assert len(set(pairs)) == len(pairs) and all(a != b for a, b in pairs)


@pytest.mark.parametrize("size", [7, 64, 65, 128, 1000])
def test_the_search_through_blocks_is_a_plain_topk(size):
    torch.manual_seed(size)
    scores, totals = torch.randn(3, 5, size), torch.randn(3, 5)
    scores[..., PAD], scores[0, 0, -1] = -torch.inf, 9
    values, parents, tokens = _best(scores, totals)
    expected = (scores + totals[..., None]).flatten(1).topk(5)
    assert torch.equal(values, expected.values) and torch.equal(parents * size + tokens, expected.indices)


@pytest.mark.parametrize("seed", range(4))
def test_the_fixed_shapes_of_a_cuda_graph_change_no_caption_when_used_again(seed):
    network = captioner(6, seed)
    expected = search(network, max_words=9, length_penalty=0)
    network.begin = partial(_FixedDecoding.begin, network)
    for _ in range(2):
        for ours, theirs in zip(search(network, max_words=9, length_penalty=0), expected, strict=True):
            assert ours == [(beam.tokens, pytest.approx(beam.score, abs=1e-4)) for beam in theirs]


def test_a_favoured_word_is_written_for_its_own_image_alone():
    network, config = captioner(6, 0), DecodingConfig(min_words=1, max_words=3)
    logit_bias = torch.zeros(2, 10)
    plain = beam_search(network, SCENES, config)
    word = next(token for token in range(4, 10) if token not in plain[1][0].tokens)
    logit_bias[1, word] = 30
    first, second = beam_search(network, SCENES, config, logit_bias)
    assert first == plain[0] and word in second[0].tokens


def test_words_that_the_neighbours_hardly_hold_are_counted():
    reranker = Reranker(["a dog dog runs", "a cat runs", "a bird"], None)
    near = Neighbours(torch.tensor([[0, 1]]), torch.tensor([[0.96, 0.04]]), torch.zeros(1))
    found = reranker.votes([["a dog runs", "a cat, a cat", "a bird flies"]], near).unsupported
    assert found[0].tolist() == pytest.approx([0, 0.6, 2])


@pytest.mark.parametrize("seed", range(5))
def test_a_batchs_votes_are_the_plain_cider_of_each_pair(seed):
    chance = random.Random(seed)

    def sentences(count, shortest, words):
        return Ragged.of(chance.choices(range(4, words), k=chance.randint(shortest, 12)) for _ in range(count))

    stored, written = sentences(40, 1, 8), sentences(3 * 5, 0, 9)
    neighbours = torch.tensor([chance.sample(range(40), 7) for _ in range(3)])
    references, candidates = stored.padded()[0], written.padded()[0].view(3, 5, 1, -1)
    plain = Cider.of(references[:, None])(candidates, references[neighbours][:, None])
    votes = Consensus(stored)(written, neighbours, torch.full((3, 7), 1 / 7))
    assert plain.max() > 1
    torch.testing.assert_close(votes.cider, plain, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("holders", "share"), [(1, 0), (2, 1 / 2), (4, 3 / 4)])
def test_with_a_discount_a_phrase_counts_as_if_one_fewer_held_it(holders, share):
    stored = Ragged.of([[4, 5, 6, 7]] * holders + [[8, 9, 10, 11]] * (20 - holders))
    given = Ragged.of([[4, 5, 6, 7]]), torch.arange(20)[None], torch.full((1, 20), 0.05)
    assert float(Consensus(stored)(*given, 1).cider.sum()) == pytest.approx(10 * holders * share, abs=1e-4)
