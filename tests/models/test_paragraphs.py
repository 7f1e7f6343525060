"""Descriptions of several sentences. All sentences here are model-written."""

import itertools
import json
import random
import re
from dataclasses import replace

import pytest
import torch

from uncap.models.core.errors import InputError
from uncap.models.drafting.corrections import Corrections, Reviewed
from uncap.models.matched.paragraphs.kinship import Kinship
from uncap.models.matched.paragraphs.statements import Statement, joined
from uncap.models.text.corpus import Corpus, CorpusConfig
from uncap.models.text.words import split
from uncap.models.wording.facts import facts_of
from uncap.models.wording.request import ImageFacts, Request
from uncap.pipelines.stored.bundles import bundle_files, parse_bundle
from world import ANIMALS, COLOURS, PLACES, SCENES, THINGS, embedding_of, make_store

SEEN = random.Random(1).sample(SCENES, 8)
SINGLE = ("A {0} {1} stands there.", "The {1} has its {2}.", "We see one {1} on that {3}.", "This man has a {2}.")
SHADES, GOODS, CUTS = ("red", "blue", "green"), ("shirt", "coat", "dress"), ("slim", "loose", "boxy")
CLOTHS = ("cotton", "wool", "linen")
PRODUCTS = list(itertools.product(SHADES, GOODS, CUTS, CLOTHS))
SHOWN = PRODUCTS[::11]
DESCRIPTION = ("A {0} {1} for the day.", "It is cut {2}.", "They wove this from {3}.")


def pictures(scenes):
    return [{"encoder": embedding_of(split(" ".join(scene)), 3000 + n)} for n, scene in enumerate(scenes)]


def captions(bundle, scenes, known=None, blocked=(), **options):
    request = Request.of(bundle.recipe.decoding.model_copy(update={"blocked": blocked}), options)
    return bundle.caption(pictures(scenes), request, known)


def texts(*arguments, **options):
    return [caption.text for caption in captions(*arguments, **options)]


def sentences(text):
    return [one.strip() for one in re.findall(r"[^.。]+[.。]?", text)]


def reopened(bundle):
    return parse_bundle(bundle_files(bundle).__getitem__, "")


def learned(world, folder, kind, corpus, scenes, settings=None):
    store = make_store(folder / "store", [split(" ".join(scene)) for scene in scenes], embedded=True)
    return world.train(kind, {"decoding.beams": 8} | (settings or {}), store=store, sentences=corpus)


def of_every_kind(world, tmp_path_factory, corpus, scenes):
    trained, untrained = (
        learned(world, tmp_path_factory.mktemp(kind), kind, corpus, scenes) for kind in ("matched", "retrieval")
    )
    return {"trained": reopened(trained), "untrained": untrained, "exported": reopened(trained.without_sentences())}


@pytest.fixture(scope="module")
def animals(world, tmp_path_factory):
    """Each sentence tells of a part of a scene, and none of all."""
    corpus = [form.format(*scene) for scene in SCENES for form in SINGLE[:3]]
    models = of_every_kind(world, tmp_path_factory, corpus * 2, SCENES)
    return models | {"older": reopened(replace(models["trained"], lexicon=None, phrasing=None))}


@pytest.fixture(scope="module")
def shop(world, tmp_path_factory):
    corpus = [" ".join(DESCRIPTION).format(*product) for product in PRODUCTS] * 8
    return of_every_kind(world, tmp_path_factory, corpus, PRODUCTS)


@pytest.mark.parametrize("guess", [False, True])
@pytest.mark.parametrize("kind", ["trained", "untrained", "exported", "older"])
def test_single_sentences_make_a_paragraph_that_says_more_and_nothing_false(kind, guess, animals):
    known = {*COLOURS, *ANIMALS, *THINGS, *PLACES}
    one, many = (texts(animals[kind], SEEN, guess=guess, length=length) for length in (None, "paragraph"))
    assert all(len(sentences(text)) == 1 for text in one)
    for scene, text in zip(SEEN, many, strict=True):
        assert 2 <= len(sentences(text)) <= 6 and (guess or known & set(split(text)) <= set(scene))
        for ours, theirs in itertools.permutations(map(split, sentences(text)), 2):
            assert len(set(ours) & set(theirs)) <= 0.6 * len(set(ours))
    assert sum(len(set(scene) & set(split(text))) for scene, text in zip(SEEN, many, strict=True)) > 3 * len(SEEN)


def test_a_paragraph_does_not_depend_on_its_batch(animals):
    bundle, images = animals["trained"], pictures(SEEN[:4])
    request = Request.of(bundle.recipe.decoding, {"length": "paragraph"})
    alone = [bundle.caption([image], request)[0].text for image in images]
    assert [caption.text for caption in bundle.caption(images, request)] == alone


def test_a_picture_that_shows_one_thing_is_not_padded_and_a_blank_one_gets_nothing(animals):
    assert texts(animals["trained"], [("black", "dog")], length="paragraph") == ["A black dog stands there."]
    request = Request.of(animals["trained"].recipe.decoding, {"length": "paragraph"})
    blank = {"encoder": torch.zeros_like(pictures(SEEN)[0]["encoder"])}
    assert animals["trained"].caption([blank], request)[0].status == "nothing_detected"


def test_words_confidence_alternatives_and_the_prefix_are_of_the_whole(animals):
    for caption in captions(animals["trained"], SEEN, length="paragraph", prefix="ohwx"):
        assert caption.text.startswith("ohwx ") and caption.text.count("ohwx") == 1
        claimed = {word.word for word in caption.words}
        assert claimed >= {*COLOURS, *ANIMALS, *THINGS, *PLACES} & set(split(caption.text))
        assert 0 < caption.confidence < min(word.support for word in caption.words) ** 0.7
        assert all(len(sentences(text)) > 1 and text != caption.text for text, _ in caption.alternatives)


def test_blocked_words_and_the_most_words_hold_for_the_whole(animals):
    for text in texts(animals["trained"], SEEN, blocked=THINGS, length="paragraph", guess=True):
        assert len(sentences(text)) > 1 and not set(THINGS) & set(split(text))
    limited = texts(animals["trained"], SEEN, length="paragraph", max_words=12)
    assert all(len(sentences(text)) == 2 and len(split(text)) <= 12 for text in limited)


def test_every_sentence_is_neutral(world, tmp_path):
    corpus = [form.format(*scene) for scene in SCENES for form in (SINGLE[0], SINGLE[2], SINGLE[3])]
    bundle, scenes = learned(world, tmp_path, "retrieval", corpus, SCENES), [("man", *scene) for scene in SEEN]
    gendered, neutral = (" ".join(texts(bundle, scenes, length="paragraph", neutral=n)) for n in (False, True))
    assert gendered.count("This man") == neutral.count("This person") > 4 and " man" not in neutral


@pytest.mark.parametrize("kind", ["trained", "untrained", "exported"])
def test_texts_of_several_sentences_are_the_default_and_keep_their_order(kind, shop):
    wanted = [" ".join(DESCRIPTION).format(*product) for product in SHOWN]
    assert texts(shop[kind], SHOWN) == texts(shop[kind], SHOWN, guess=True) == wanted


@pytest.mark.parametrize("kind", ["trained", "untrained", "exported"])
def test_no_caption_opens_with_a_sentence_that_leans_on_another(kind, shop):
    """These pictures show their cut more plainly than anything else."""
    scenes = [(*product, product[2], product[2]) for product in SHOWN]
    unordered = texts(replace(shop[kind], order=None), scenes, guess=True)
    assert all(text.startswith("It is cut") for text in unordered)
    for length, guess in itertools.product(("short", "medium", "paragraph"), (False, True)):
        for caption in captions(shop[kind], scenes, length=length, guess=guess):
            assert caption.text.startswith("A ")
            assert not any(text.startswith(("It ", "They ")) for text, _ in caption.alternatives)


@pytest.mark.parametrize("guess", [False, True])
@pytest.mark.parametrize("kind", ["trained", "untrained"])
def test_a_fact_is_stated_once_in_its_own_sentence_and_no_rival_anywhere(kind, guess, shop):
    others = [(SHADES[SHADES.index(s) - 1], g, c, CLOTHS[CLOTHS.index(cloth) - 1]) for s, g, c, cloth in SHOWN]
    known = [ImageFacts(facts) for facts in facts_of([{"shade": one[0], "cloth": one[3].title()} for one in others])]
    wanted = [" ".join(DESCRIPTION).format(*one[:3], one[3].title()) for one in others]
    assert texts(shop[kind], SHOWN, known, guess=guess) == wanted


def test_a_fact_that_the_corpus_lacks_is_stated_once_and_a_blank_one_is_not_filled(shop):
    rows = [{"maker": "Zeta", "cloth": ""}, *({"maker": "", "cloth": cloth} for cloth in CLOTHS)]
    [text] = texts(shop["trained"], SHOWN[:1], [ImageFacts(facts_of(rows)[0])])
    assert text.count("Zeta") == 1 and len(sentences(text)) == 2 and not set(CLOTHS) & set(split(text))


def test_a_corrected_sentence_and_a_corrected_paragraph_are_kept_apart(animals, shop):
    def corrected(bundle, scene, *reviews):
        embeddings = pictures([scene])[0]["encoder"].repeat(len(reviews), 1)
        given = [Reviewed("a.jpg", "hash", text, length=length) for text, length in reviews]
        return replace(bundle, corrections=Corrections(given, embeddings, torch.zeros(embeddings.shape[1])))

    title, story = "Our mascot", "This is Rex. He is ours."
    for bundle, scene, one, many in (
        (animals["trained"], SEEN[0], "", "paragraph"),
        (shop["trained"], SHOWN[0], "short", ""),
    ):
        for reviews in ([(title, one)], [(story, many)], [(title, one), (story, many)]):
            model = corrected(bundle, scene, *reviews)
            for text, length in ((title, one), (story, many)):
                [caption] = captions(model, [scene], length=length or None, guess=True)
                assert caption.reviewed == ((text, length) in reviews) and (
                    caption.text == text or not caption.reviewed
                )
                assert (len(sentences(caption.text)) > 1) == (text == story)
        assert texts(corrected(bundle, scene, ("", one)), [scene], length=many or None) == [""]


def test_each_style_has_its_own_form(world, tmp_path):
    styles = {
        "title": [f"It Label {shade} {good}" for shade, good, _, _ in PRODUCTS],
        "story": [" ".join(DESCRIPTION).format(*product) for product in PRODUCTS] * 8,
    }
    bundle = learned(world, tmp_path, "retrieval", styles, PRODUCTS)
    assert texts(bundle, SHOWN, guess=True) == [f"It Label {shade} {good}" for shade, good, _, _ in SHOWN]
    assert texts(bundle, SHOWN, style="story") == [" ".join(DESCRIPTION).format(*product) for product in SHOWN]


@pytest.mark.parametrize(
    ("forms", "parts", "gap"),
    [
        (("这是一件{0}色的{1}。", "它的版型很{2}。"), ("红蓝绿", "衫裙裤", "宽窄长"), ""),
        (
            ("Ein {0} {1} für alle.", "Er ist {2} geschnitten."),
            (("roter", "blauer"), ("Hut", "Rock"), ("eng", "weit")),
            " ",
        ),
    ],
)
def test_order_is_learned_in_any_language(forms, parts, gap, world, tmp_path):
    products = list(itertools.product(*parts))
    wanted = [gap.join(forms).format(*product) for product in products]
    bundle = learned(world, tmp_path, "retrieval", wanted * 40, products * 4)
    assert texts(bundle, products) == wanted
    plain_cut = [(*product, product[2], product[2]) for product in products]
    assert texts(bundle, plain_cut, length="short") == [forms[0].format(*product) for product in products]


def test_thai_sentences_are_compared_by_words_and_joined_by_a_space(world, tmp_path):
    forms, scenes = (
        ("{0}กำลังวิ่งอยู่", "ภาพนี้ถ่ายที่{1}"),
        list(itertools.product(("สุนัข", "แมว", "ช้าง"), ("ทะเล", "ถนน", "ภูเขา"))),
    )
    bundle = learned(world, tmp_path, "retrieval", [f.format(*s) for s in scenes for f in forms] * 30, scenes * 4)
    for scene, text in zip(scenes, texts(bundle, scenes, length="paragraph", guess=True), strict=True):
        assert set(text.split(" ")) == {form.format(*scene) for form in forms}


def test_a_report_does_not_hold_two_findings_that_no_report_has_together(world, tmp_path):
    hearts = ("The heart is normal.", "There is cardiomegaly.")
    lungs, bones = ("Both lungs look clear.", "A nodule shows up."), ("No broken bones.", "One rib has cracked.")
    reports = [" ".join(report) for report in itertools.product(hearts, lungs, bones)]
    reports = [f"{report} Film {number} was read." for number in range(20) for report in reports]
    bundle = learned(world, tmp_path, "retrieval", reports, [(report,) for report in reports[:32]])
    [text] = texts(bundle, [(*hearts, lungs[0])], guess=True)
    assert sum(heart in text for heart in hearts) == 1 and lungs[0] in text and len(sentences(text)) == 4


def test_alternatives_said_of_one_thing_clash_and_a_denial_contradicts(world, tmp_path):
    chance, parts = random.Random(0), ("belly", "crown", "tail", "wing")
    form = "this bird has a {} {} and a {} {}"
    drawn = ((chance.choices(SHADES, k=2), chance.sample(parts, 2)) for _ in range(400))
    corpus = [form.format(c[0], p[0], c[1], p[1]) for c, p in drawn]
    corpus += ["it is the bird with its young", "it has no young, and is without a mate"]
    lexicon = learned(world, tmp_path, "retrieval", corpus, list(itertools.product(SHADES, parts))).lexicon
    kinship = Kinship.of(corpus, lexicon)
    red = Statement.of("the bird has a red belly", lexicon)
    others = ("its belly is blue", "a green belly", "a red crown", "a blue crown", "a red and blue belly")
    assert [kinship.clash(red, Statement.of(text, lexicon)) for text in others] == [True, True, False, False, False]
    assert Statement.of("it has no red belly", lexicon).denies(red)
    assert not Statement.of("a bird without a crown", lexicon).denies(red)


def test_sentences_without_a_stop_get_that_of_their_script():
    assert joined(["Red Cap", "soft, warm,", 'It says "hi!"']) == 'Red Cap. soft, warm. It says "hi!"'
    assert joined(["一只狗", "它在跑。"]) == "一只狗。它在跑。" and joined(["Red Cap"]) == "Red Cap"


def test_what_is_learned_of_order_holds_no_file_order_image_or_rare_word(world, tmp_path):
    corpus = [" ".join(DESCRIPTION).format(*product) for product in PRODUCTS] + ["A red coat. Ask for Quillfeather."]
    paired = Corpus((), CorpusConfig(), [(text, f"{n}.jpg") for n, text in enumerate(corpus)])
    assert Corpus(corpus, CorpusConfig()).texts == Corpus(corpus[::-1], CorpusConfig()).texts == paired.texts
    assert len(Corpus(corpus, CorpusConfig(), blocked=["quillfeather"]).texts) == len(PRODUCTS)
    shared = learned(world, tmp_path, "retrieval", corpus, PRODUCTS).without_sentences()
    kept = json.dumps([shared.order.saved().document, shared.kinship.saved().document])
    assert "cotton" in kept and "quillfeather" not in kept.lower()


def test_a_model_without_word_support_says_that_it_writes_no_paragraphs(world, trained, animals):
    textless = replace(animals["exported"], lexicon=None, phrasing=None, kinship=None)
    for bundle, cause in ((trained("matched/terms"), "matched by terms"), (textless, "without its sentences")):
        with pytest.raises(InputError, match=f"--length paragraph .*{cause}.* --length long"):
            bundle.caption(world.images[:1], Request.of(bundle.recipe.decoding, {"length": "paragraph"}))


def test_a_long_title_is_not_padded_out_for_a_product_that_has_only_short_ones(world, tmp_path):
    long = [f"Fine {shade} {cut} {cloth} coat with hood and belt" for shade, _, cut, cloth in PRODUCTS]
    short = [f"Plain {shade} {good}" for shade in SHADES for good in ("shirt", "dress")]
    bundle = learned(world, tmp_path, "matched", long + short * 30, [(title,) for title in long[::3] + short * 5])
    for text in texts(bundle, [(title,) for title in short + long[:3]], length="long", guess=True):
        assert text in long + short
