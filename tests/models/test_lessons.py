"""Corrections and pairs teach words. In this shop a brand has a look, which the encoder cannot put a name to."""

import itertools
import json
import random
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from planted import direction
from uncap.models.core.ragged import Ragged
from uncap.models.drafting.corrections import Corrections, Reviewed
from uncap.models.matched import lessons
from uncap.models.matched.agreement import Agreement
from uncap.models.matching.base import ImageFeatures
from uncap.models.matching.datastore import Neighbours
from uncap.models.metrics.cider import Cider
from uncap.models.search.shortlist import Shortlist
from uncap.models.text.words import split
from uncap.models.wording.facts import facts_of
from uncap.models.wording.request import ImageFacts, Request
from uncap.pipelines.export import exported
from uncap.pipelines.stored.bundles import bundle_files, parse_bundle
from world import embedding_of, make_store

BRANDS = [f"{start}{end}" for start in ("Ak", "Bel", "Cor", "Dun", "Ev") for end in ("ora", "ix", "umo", "ane")]
PRODUCTS = list(itertools.product(("Men", "Women"), ("Red", "Blue", "Green"), ("Shirt", "Cap", "Belt", "Watch")))
TITLES = [" ".join((brand, *product)) for brand in BRANDS for product in PRODUCTS]
LOOKS = {"Akora": "tartan", "Belix": "velvet", "Zuppo": "chrome"}
"""The corpus has none of the looks, nor the last brand."""
STOCK = [(brand, product) for brand in LOOKS for product in PRODUCTS]
SEEN = [one for n, one in enumerate(STOCK) if n % 4 != n // 4 % 4]
UNSEEN = [one for one in STOCK if one not in SEEN]
BOTH = ["matched", "retrieval"]


def shown(brand, product):
    return [LOOKS[brand], *split(" ".join(product))]


def pictures(stock, first=0):
    return torch.stack([embedding_of(shown(*one), first + number) for number, one in enumerate(stock)])


def titled(stock):
    return [" ".join((brand, *product)) for brand, product in stock]


@pytest.fixture(scope="module")
def shop(world, tmp_path_factory):
    store = make_store(tmp_path_factory.mktemp("store"), [shown(*one) for one in SEEN], embedded=True)
    return {kind: world.train(kind, {"decoding.beams": 12}, store=store, sentences=TITLES) for kind in BOTH} | {
        "": store
    }


def reviewed(bundle, stock, texts, **fields):
    given = [Reviewed(str(number), str(number), text, **fields) for number, text in enumerate(texts)]
    return replace(bundle, corrections=Corrections(given, pictures(stock), pictures(STOCK).float().mean(dim=0)))


def captions(bundle, stock, **options):
    images = [{"encoder": embedding} for embedding in pictures(stock, 500)]
    return bundle.caption(images, Request.of(bundle.recipe.decoding, options))


def texts(*arguments, **options):
    return [caption.text for caption in captions(*arguments, **options)]


def share_right(found, stock):
    return sum(map(str.__eq__, found, titled(stock))) / len(stock)


@pytest.mark.parametrize("guess", [False, True])
@pytest.mark.parametrize("kind", BOTH)
def test_brands_are_learned_and_written_into_titles_that_nobody_reviewed(kind, guess, shop):
    assert not set(titled(SEEN)) & set(titled(UNSEEN))
    assert share_right(texts(shop[kind], UNSEEN, guess=guess), UNSEEN) < 0.2
    assert share_right(texts(reviewed(shop[kind], SEEN, titled(SEEN)), UNSEEN, guess=guess), UNSEEN) > 0.8


@pytest.mark.parametrize("brand", ["Corumo", "Zuppo"])
@pytest.mark.parametrize("kind", BOTH)
def test_one_correction_gives_its_brand_to_no_other_product(kind, brand, shop):
    after = reviewed(shop[kind], STOCK[:1], [f"{brand} Men Red Shirt"])
    found, before = captions(after, STOCK[:24]), captions(shop[kind], STOCK[:24])
    assert all(brand not in one.text and one.text for one in found)
    assert all(one.confidence < old.confidence + 0.15 for one, old in zip(found, before, strict=True))


def test_brands_that_have_nothing_to_do_with_their_pictures_are_not_learned(shop):
    chance = random.Random(0)
    drawn = [" ".join((chance.choice(BRANDS), *product)) for _, product in SEEN]
    assert texts(reviewed(shop["retrieval"], SEEN, drawn), UNSEEN) == texts(shop["retrieval"], UNSEEN)


def test_a_struck_word_counts_for_more_than_one_that_is_left_out(shop):
    red = [one for one in SEEN if one[1][1] == "Red"][:3]
    colourless = [f"{product[0]} {product[2]}" for _, product in red]

    def support(**fields):
        drafter = reviewed(shop["retrieval"], red, colourless, **fields).drafter
        found = drafter.lessons(Request.of(shop["retrieval"].recipe.decoding))
        return found.errors(pictures(red, 500).float())[:, found.terms["red",]].mean()

    assert support(struck=("red",)) < support() < 0


def test_a_taught_word_that_is_blocked_is_not_written(shop):
    after = reviewed(shop["matched"], SEEN, titled(SEEN))
    after = replace(after, recipe=after.recipe.with_settings({"decoding.blocked": ["zuppo"]}))
    assert all(text and "Zuppo" not in text for guess in (False, True) for text in texts(after, UNSEEN, guess=guess))


def test_a_taught_brand_gives_way_to_a_fact_and_to_a_blank_cell(shop):
    after, images = reviewed(shop["matched"], SEEN, titled(SEEN)), [{"encoder": one} for one in pictures(UNSEEN[-3:])]
    known = map(ImageFacts, facts_of([{"brand": "Corumo"}, {"brand": ""}, {"brand": "Evix"}]))
    rest = [" ".join(product) for _, product in UNSEEN[-3:]]
    assert [one.text for one in after.caption(images, None, list(known))] == [
        f"Corumo {rest[0]}",
        rest[1],
        f"Evix {rest[2]}",
    ]


def test_pairs_teach_as_corrections_do_and_stay_out_of_an_exported_model(shop, world, tmp_path):
    (tmp_path / "pairs.json").write_text(json.dumps(dict(zip(shop[""].ids, titled(SEEN), strict=True))))
    bundle = world.train(
        "matched", {"decoding.beams": 12}, store=shop[""], sentences=TITLES, pairs=tmp_path / "pairs.json"
    )
    opened = parse_bundle(bundle_files(bundle).__getitem__, "model")
    assert share_right(texts(opened, UNSEEN), UNSEEN) > 0.8
    assert "pairs.json" in bundle_files(bundle) and "pairs.json" not in bundle_files(exported(bundle, True, []))


@pytest.mark.parametrize("setting", ["reranking.expansion", "reranking.sentences"])
def test_a_model_that_is_to_keep_no_images_or_no_text_keeps_no_pairs(setting, world):
    files = {"sentences": world.sentences, "pairs": world.pairs}
    recipe, prepared = world.prepare("matched", **files)
    assert prepared.assemble(recipe, None, {}).pairs
    assert not prepared.assemble(recipe.with_settings({setting: 0}), None, {}).pairs


def test_what_is_predicted_for_a_picture_that_was_left_out_is_a_fit_to_the_others():
    keys = functional.normalize(torch.stack([direction(1) + direction(2 + n) for n in range(12)]))
    errors, ones = keys[:, 1:4].clone(), torch.ones(3)
    *_, left_out = lessons._regression(
        keys, keys, lambda rows: (errors[rows], ones.expand(len(rows), 3)), ones, ones > 0, ones
    )
    kernel = (3 * (keys @ keys.T - 1)).exp()
    plain = [
        kernel[0, 1:] @ torch.linalg.solve(kernel[1:, 1:] + p * torch.eye(11), errors[1:]) for p in lessons._PENALTIES
    ]
    assert any(torch.allclose(left_out.errors[0], one, atol=1e-4) for one in plain)


@pytest.mark.parametrize(("blind", "doubt"), [(False, 0), (True, 1)])
def test_shares_are_doubted_only_where_they_say_nothing_of_the_captions(blind, doubt):
    chance = torch.Generator().manual_seed(0)
    keys, shares = functional.normalize(torch.randn(200, 64, generator=chance)), torch.rand(200, 20, generator=chance)
    held = torch.bernoulli(torch.full_like(shares, 0.5) if blind else shares, generator=chance)
    ones = torch.ones(20)
    found = lessons._regression(
        keys, keys, lambda rows: ((held - shares)[rows], shares[rows]), ones / 2, ones > 0, ones
    )
    assert found[2] == doubt


def test_no_lesson_makes_a_denial_likelier(world, shop):
    bundle = world.train("retrieval", store=shop[""], sentences=[*TITLES, *(f"{t} Without Logo" for t in TITLES)])
    after = reviewed(bundle, SEEN, [f"{title} Without Logo" for title in titled(SEEN)])
    seen, request = ImageFeatures.embedded(pictures(UNSEEN, 500)), Request.of(bundle.recipe.decoding)
    for old, new in zip(*(b.drafter.support(seen, b.drafter.lessons(request)) for b in (bundle, after)), strict=True):
        assert new.lesson.words[new.lexicon.numbers["without"]] > 0.1 and new.chance("without") == old.chance("without")


def test_what_a_whole_caption_gains_in_the_search_is_its_cider():
    """Against the first sentence alone. Both are as long, so CIDEr takes nothing off."""
    sentences = [[4, 5, 6, 7, 8], [4, 5, 9, 10, 11], [12, 6, 7, 13, 8], [14, 15, 16, 17, 18]]
    caption, among = [4, 5, 6, 7, 19], Shortlist.of(torch.arange(20)[None], 20)
    near = Neighbours(torch.tensor([[0]]), torch.ones(1, 1), torch.zeros(1))
    guide, tokens = Agreement(Ragged.of(sentences), 20).guide(near, 1.0), torch.tensor([[caption]])
    gained = sum(guide.gains(tokens[..., :n], among, torch.tensor([0]))[0, 0, caption[n]] for n in range(5))
    cider = Cider.of(torch.tensor(sentences)[:, None])(tokens[0, 0], torch.tensor(sentences[0]))
    assert float(gained) == pytest.approx(float(cider), rel=0.01) and cider > 3


def test_a_guess_repeats_no_word_of_a_list(world, tmp_path):
    """The pictures show one thing, and every list names four."""
    words, chance = split("marbled striped woven dotted smooth rough shiny pale dark soft"), random.Random(0)
    store = make_store(tmp_path, [[word] for word in words * 3], embedded=True)
    lists = [", ".join(chance.sample(words, 4)) for _ in range(600)]
    bundle = world.train("matched", {"decoding.beams": 8, "training.epochs": 1}, store=store, sentences=lists)
    images = [{"encoder": embedding_of([word], 99)} for word in words]
    for word, one in zip(
        words, bundle.caption(images, Request.of(bundle.recipe.decoding, {"guess": True})), strict=True
    ):
        assert word in one.text and len(split(one.text)) == len(set(split(one.text))) >= 3
