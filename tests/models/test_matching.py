"""Every matcher's contract, the corrections for hubs, reranking, the student and confidence."""

import random
import string
import zlib
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from planted import HUB, Planted, direction, meaning, picture_of
from uncap.cluster.storage import Location
from uncap.models.detected.by_terms.matcher import TermIndex
from uncap.models.matched.expansion import Expansion
from uncap.models.matched.matcher import sinkhorn_hubness
from uncap.models.matched.student import Student, covering_order
from uncap.models.matchers import MATCHERS
from uncap.models.matching.base import MatchingConfig
from uncap.models.matching.datastore import RerankingConfig
from uncap.models.metrics.cider import Cider
from uncap.models.training.examples import generator_of
from uncap.models.vision_models import load_encoder
from uncap.pipelines.stored.bundles import read_bundle, write_bundle
from uncap.pipelines.train.embed import embed_sentences
from world import COLOURS, FORMS, SCENES, THINGS, embedding_of, guessed, seen_by


@pytest.mark.parametrize("by", MATCHERS)
def test_a_matcher_finds_an_images_own_scene_and_is_the_same_once_saved(by, trained, world):
    bundle = trained(f"matched/{by}" if by != "embeddings" else "matched")
    matcher, seen = bundle.datastore.matcher, seen_by(bundle, world.images)
    best = [bundle.datastore.sentences[number] for number in matcher.fit(seen).argmax(dim=1).tolist()]
    assert sum(all(word in text for word in scene[1:]) for scene, text in zip(world.unseen, best, strict=True)) >= 22
    restored = MATCHERS[by].from_tensors(matcher.tensors(), bundle.grounding)
    assert restored.fit(seen).equal(matcher.fit(seen)) and restored.hubness.equal(matcher.hubness)


def retrieved(world, kind, sentences, hub_weight, **files):
    recipe, prepared = world.prepare(kind, sentences=sentences, **files)
    bundle = prepared.assemble(recipe, None, {})
    near = bundle.datastore.neighbours(
        seen_by(bundle, world.images), RerankingConfig(neighbours=1, hub_weight=hub_weight)
    )
    return [bundle.datastore.sentences[number] for number in near.sentences[:, 0].tolist()]


def test_a_sentence_that_fits_every_embedding_is_marked_down(world, tmp_path):
    (tmp_path / "s.txt").write_text(world.sentences.read_text() + f"So {HUB} and {HUB}.\n")
    hubs = [sum(HUB in text for text in retrieved(world, "retrieval", tmp_path / "s.txt", w)) for w in (0, 1.3)]
    assert hubs == [len(world.images), 0]


def test_a_sentence_that_fits_many_images_by_its_terms_is_marked_down(world):
    recipe, prepared = world.prepare("matched/terms")
    datastore = prepared.datastore(recipe)
    seen = seen_by(prepared.assemble(recipe, None, {}), world.images[:1])
    scores = prepared.grounded.term_scores
    fits = datastore.matcher._index.fit(scores)
    torch.testing.assert_close(datastore.matcher.hubness, fits.amax(dim=1))  # A hundredth of 144 images is one.
    [[first]] = datastore.neighbours(seen, RerankingConfig(neighbours=1)).sentences
    datastore.matcher.hubness[first] += 99
    assert first not in datastore.neighbours(seen, RerankingConfig(neighbours=5)).sentences


def test_an_image_that_fits_many_sentences_is_marked_down(world):
    recipe, prepared = world.prepare("matched/terms", {"pairing.hub_sentences": 20})
    grounded = prepared.grounded
    fits = TermIndex(grounded.mentions, grounded.grounding.usable).fit(grounded.term_scores)
    corrected = (fits - fits.topk(20, dim=0).values.mean(dim=0)).max(dim=1)
    found = recipe.build_pairing().search(grounded.term_inputs(None, None))
    torch.testing.assert_close(found.scores[:, 0], corrected.values)
    assert (corrected.indices != fits.argmax(dim=1)).any()


def test_sinkhorn_makes_sentences_equally_likely():
    generator = torch.Generator().manual_seed(0)
    images, sentences = torch.randn(200, 8, generator=generator) + 1, torch.randn(3000, 8, generator=generator)
    uses = [
        ((images @ sentences.T - h) / 1.5).softmax(dim=1).sum(dim=0) for h in (0, sinkhorn_hubness(images, sentences))
    ]
    assert uses[0].max() > 20 * uses[0].mean() and uses[1].max() < 1.3 * uses[1].mean()


@pytest.mark.parametrize("kind", ["matched/terms", "matched"])
def test_reranking_puts_right_a_captioner_that_has_hardly_learned(kind, world):
    blind = {"captioner.feature_noise": 30} | ({"pairing.concepts": 0} if kind == "matched/terms" else {})
    bundle = world.train(kind, blind | {"training.epochs": 1, "decoding.beams": 24})
    unguided = {"reranking.guidance": 0, "reranking.agreement": 0, "reranking.unsupported": 0}
    plain, reranked = (
        replace(bundle, recipe=bundle.recipe.with_settings(unguided | {"reranking.weight": weight}))
        for weight in (0, 3)
    )
    assert world.named(reranked, 1, guess=True) > world.named(plain, 1, guess=True) + 0.25


def test_pairwise_cider_is_the_plain_one():
    tokens = torch.randint(4, 9, (30, 9), generator=torch.Generator().manual_seed(0))
    tokens *= torch.arange(9) < torch.arange(30)[:, None] % 9 + 1
    cider = Cider.of(tokens[:, None])
    torch.testing.assert_close(cider.pairwise(tokens[:12], tokens[7:]), cider(tokens[:12, None], tokens[None, 7:]))


def test_the_students_sample_holds_rare_tokens_and_it_predicts_the_rest():
    encoder = Planted(Planted.identify(), "fp32", torch.device("cpu"))
    sentences = [form.format(*scene) for scene in SCENES for form in FORMS] + [
        f"A {colour} zebra with a {thing}." for colour in COLOURS for thing in THINGS
    ]
    pieces, exact = encoder.pieces(sentences), encoder.embed(sentences)
    known = covering_order(pieces)[:100]
    assert known.max() >= len(sentences) - 12
    predicted = Student(pieces, encoder.piece_vectors).predict(known, exact[known], torch.arange(len(exact)))
    cosines = (predicted.float() * exact).sum(dim=1)
    assert (
        cosines.mean() > 0.98 > 0.9 > (functional.normalize(exact.float().mean(dim=0), dim=0) * exact).sum(dim=1).mean()
    )


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The sentences that pass through the encoder, from an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sentences, embed = [], Planted.embed
    monkeypatch.setattr(Planted, "embed", lambda self, texts: sentences.extend(texts) or embed(self, texts))
    return sentences


def embedded(sentences, **settings):
    return embed_sentences(Planted.identify(), sentences, MatchingConfig(**settings), None)


def test_a_sentence_passes_through_the_encoder_once(asked):
    first, second = embedded(["A dog.", "a DOG.", "A cat."]), embedded(["A hat.", "A cat."])
    assert sorted(asked) == ["a cat.", "a dog.", "a hat."] and first[2].equal(second[1]) and first[0].equal(first[1])


def test_sentences_beyond_the_first_sample_are_embedded_roughly_less_their_common_error(asked, monkeypatch):
    sentences, rough = sorted({f"look! {FORMS[0].format(*scene)}".lower() for scene in SCENES}), {}

    def roughly(encoder, texts):
        rough.update(zip(texts, encoder.embed(texts) + 0.3 * direction(7).half(), strict=True))
        return torch.stack([rough[text] for text in texts])

    monkeypatch.setattr(Planted, "has_rough_way", True)
    monkeypatch.setattr(Planted, "embed_roughly", roughly)
    mixed = embedded(sentences, embedded=100, tolerance=1e-6)
    assert len(rough) == len(sentences) - 67 + 7 > 7
    exact = embedded(sentences, embedded=None)  # It would get rough ones, if they were not cached apart.
    assert (mixed - exact).norm(dim=1).max() < 0.01


def test_the_sample_grows_only_where_the_student_cannot_predict_the_rest(asked, monkeypatch, caplog):
    sentences = [form.format(*scene) for scene in SCENES for form in FORMS]
    embedded(sentences, embedded=100)
    assert len(asked) == 100 and not caplog.records

    def unrelated(_, texts):
        asked.extend(texts)
        return torch.stack([direction(zlib.crc32(text.encode())) for text in texts]).half()

    asked.clear()
    monkeypatch.setattr(Planted, "embed", unrelated)
    embedded([f"See! {sentence}" for sentence in sentences], embedded=100, growth=3)
    assert len(asked) == len(set(asked)) == 300 and "matching.embedded=null" in caplog.text


def test_a_student_that_explains_much_but_lands_far_off_is_not_relied_on(asked, monkeypatch):
    """Each sentence has a part of its own, which no student can know."""
    sentences, plain = sorted({form.format(*scene).lower() for scene in SCENES for form in FORMS}), Planted.embed

    def noisy(encoder, texts):
        own = torch.stack([direction(zlib.crc32(text.encode())) for text in texts])
        return functional.normalize(plain(encoder, texts) + 0.3 * own).half()

    monkeypatch.setattr(Planted, "embed", noisy)
    sentences = [f"look! {sentence}" for sentence in sentences]
    embedded(sentences, embedded=100, tolerance=None)
    assert len(asked) == 100
    found = embedded(sentences, embedded=100)
    assert sorted(asked) == sentences and found.equal(noisy(load_encoder(Planted.identify()), sentences))


def test_a_corpus_that_grows_keeps_nearly_all_of_its_sample(asked):
    chance = random.Random(0)
    sentences = [" ".join(chance.choices(string.ascii_lowercase, range(1, 27), k=8)) for _ in range(3300)]
    embedded(sentences[:3000], embedded=500)
    asked.clear()
    embedded(sentences, embedded=500)
    assert len(asked) < 100 and len(set(asked) & set(sentences[:3000])) < 25


@pytest.mark.parametrize("kind", ["retrieval", "matched"])
@pytest.mark.parametrize("images", [0, 144])
def test_a_picture_unlike_the_corpus_gets_a_low_confidence(kind, images, world):
    bundle = world.train(kind, {"matching.images": images})
    strangers = [{"encoder": embedding_of([f"stranger{n}", "abroad"], n)} for n in range(24)]
    own, other = (torch.tensor([c.confidence for c in bundle.caption(some)]) for some in (world.images, strangers))
    assert (own[:, None] > other).float().mean() > 0.95 and other.min() >= 0 and own.max() <= 1


def test_a_given_pair_is_trained_on_its_images_input_without_its_own_caption(world, tmp_path):
    (tmp_path / "one.csv").write_text(f"image,caption\n0007.jpg,{' '.join(SCENES[7])} {HUB}\n")
    recipe, prepared = world.prepare("matched", sentences=world.sentences, pairs=tmp_path / "one.csv")
    pairs, number = prepared.examples(recipe).pairs, prepared.text.corpus.images.index("0007.jpg")
    [row] = pairs.draw(torch.tensor([number] * 20), generator_of(0)).values.unique()
    given = pairs.bank[row]
    assert pairs.origin[row] == 7 and given @ meaning([HUB]) < 0.02 < 0.5 < given @ meaning(SCENES[7])


def test_an_image_is_blended_with_its_very_like_ones_alone():
    """Of five pictures of one kind, each has its own noise. The sixth is of another kind, and the last is blank."""
    axes = torch.eye(8)
    kind, other = functional.normalize(axes[0] + 0.3 * axes[1:6]), functional.normalize(axes[0] + axes[6], dim=0)
    images = torch.stack([kind[0], other, torch.zeros(8)])
    expansion = Expansion.restored(Expansion(kind.half(), 0.5).saved())
    blended, alone, blank = expansion(images, 1.0)
    torch.testing.assert_close(blended, functional.normalize(kind.sum(dim=0), dim=0), atol=0.01, rtol=0)
    assert alone @ other > 0.999 and not blank.any()


def test_blending_is_worth_nothing_where_like_images_differ_in_a_word():
    """Eight cuts of shirt, each photographed five times. The colour, on the last axis, goes with the cut or not."""
    cuts, colour = 3 * torch.eye(9)[:8].repeat_interleave(5, dim=0), torch.eye(9)[8]
    noise, signs = 0.2 * torch.randn(40, 9, generator=generator_of(0)), torch.arange(40)[:, None]

    def worth(colours):
        return Expansion(functional.normalize(cuts + noise + colours * colour), 0.0).worth(colour[:, None])

    assert worth(signs // 5 % 2 * 2 - 1) == 1 and worth(0) == 0


def test_like_images_put_right_a_picture_that_leans_to_another_colour(world):
    scenes, bundle = SCENES[:48:7], world.train("retrieval")
    pictures = (picture_of(scene, 9) + 0.1 * (meaning(["white"]) - meaning(["black"])) for scene in scenes)
    images = [{"encoder": functional.normalize(picture, dim=0)} for picture in pictures]
    like = Expansion(torch.stack([picture_of(scene, seed) for scene in scenes for seed in range(5)]), 0.9)
    alone, blended = (guessed(replace(bundle, expansion=one), images) for one in (None, like))
    assert sum("black" in one.text for one in alone) < 3 and all("black" in one.text for one in blended)


@pytest.mark.parametrize(("settings", "kept"), [({}, 1), ({"reranking.expansion": 0}, 0), ({"matching.images": 0}, 0)])
def test_a_bundle_says_when_it_keeps_the_training_images_embeddings(settings, kept, world, tmp_path):
    write_bundle(world.train("retrieval", settings), Location.of(tmp_path / "model"))
    assert (tmp_path / "model/README.md").read_text().count("The training images' embeddings") == kept
    assert bool(read_bundle(Location.of(tmp_path / "model")).expansion) == kept
