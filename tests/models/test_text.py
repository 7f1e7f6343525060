import pytest
from hypothesis import given
from hypothesis import strategies as st

from uncap.models.text import words
from uncap.models.text.cleaning import clean
from uncap.models.text.corpus import Corpus, CorpusConfig
from uncap.models.text.foreign import foreign_terms
from uncap.models.text.parser import parse
from uncap.models.text.spelling import Spelling
from uncap.models.text.terms import Term, find_mentions, object_terms
from uncap.models.text.words import join, split


def corpus(*texts, **config):
    return Corpus(texts, CorpusConfig(**config))


@pytest.mark.parametrize(
    ("texts", "written"),
    [
        (["L'homme à l’école", "l' homme à l' école", "L'homme a\u0300 l'e\u0301cole"], "l'homme à l'école"),
        (["一只狗在跑。", "一只 狗 在 跑 。"], "一只狗在跑"),
        (["The dog's T-shirt.", "the dog 's t-shirt ."], "the dog's t-shirt"),
    ],
)
def test_spellings_of_one_sentence_give_the_same_words(texts, written):
    assert {join(split(text)) for text in texts} == {written}


@given(st.text("abZ019-.,_ !", max_size=30))
def test_the_quick_path_for_ascii_gives_the_same_words(text):
    assert split(text) == words._WORD.findall(text.lower())
    assert words.split_as_written(text) == words._WORD_OR_COMMA.findall(text)


def test_plurals_find_the_singular_and_the_longest_phrase_wins():
    text = corpus("Two men eat hot dogs.", "A man walks his dogs past a stop sign.", "A dog sees a sign.")
    terms = object_terms(text, 100)
    mentions = find_mentions(text, terms)
    named = [{terms[term].name for term in mentions.row(row)} for row in range(3)]
    assert named == [{"dog", "sign"}, {"man", "dog", "stop sign"}, {"man", "hot dog"}]


def test_a_product_description_becomes_clean_sentences():
    page = "<p>A red <b>leather</b> bag for &euro;49.99. See https://shop.example/x now.</p><script>a()</script>"
    assert clean(page) == ["A red leather bag for .", "See now."]


def test_boilerplate_is_capped_and_every_skip_is_counted():
    text = corpus(*[f"A dog number {n}. Free shipping on all orders." for n in range(500)], "Hi", "word " * 40)
    assert text.sentences.count("Free shipping on all orders.") == 5
    assert sorted(text.skipped.values()) == [1, 1, 495]


def test_capitals_commas_and_stops_are_put_back():
    sentences = ["A big, red BMX in Paris."] * 3
    assert Spelling.learn(sentences, set(split(sentences[0]))).write(split(sentences[0])) == sentences[0]


@pytest.mark.parametrize(
    ("sentence", "attributes", "triplets"),
    [
        ("Two black and white dogs run in the snow", ["dog 2", "dog black", "dog white"], ["dog/run in/snow"]),
        ("A man in a red shirt is riding a horse", ["shirt red"], ["man/wear/shirt", "man/ride/horse"]),
        (
            "A cat and a bird on top of a wooden table",
            ["table wooden"],
            ["cat/on top of/table", "bird/on top of/table"],
        ),
        ("A group of people next to the girl's kite", [], ["person/next to/girl", "girl/have/kite"]),
        ("The sky is blue", ["sky blue"], []),
    ],
)
def test_the_parser(sentence, attributes, triplets):
    graph = parse(split(sentence))
    assert {" ".join(pair) for pair in graph.attributes} == set(attributes)
    assert {"/".join(triplet) for triplet in graph.triplets} == set(triplets)


GRAMMAR = "a the dog dogs red is and of on top in front next to 's holding that two group by covered has".split()  # noqa: SIM905


@given(st.lists(st.sampled_from(GRAMMAR), max_size=12))
def test_any_words_parse_into_a_graph_of_their_own_objects(sentence):
    graph = parse(sentence)
    assert {name for name, _ in graph.attributes} | {triplet[2] for triplet in graph.triplets} <= graph.objects


def test_a_dictionary_is_many_to_many_and_the_encoder_gets_the_rest():
    text = corpus("Le chien voit le toutou.", "Le chien et la fille.", "Le chat voit la trottinette.", language="fr")
    dictionary = {"le": ["the"], "la": ["the"], "et": ["and"], "voit": ["sees"], "chien": ["dog", "dogs", "hound"]}
    dictionary |= {"toutou": ["dog"], "fille": ["daughter", "girl"], "chat": ["cat"]}
    terms = foreign_terms(text, "objects", 50, dictionary, lambda names: {name: ["scooter"] for name in names})
    english = {term.name: term.phrase for term in terms}
    assert english == {
        "chien": "dog | hound",
        "toutou": "dog",
        "fille": "girl",
        "chat": "cat",
        "trottinette": "scooter",
    }


def test_chinese_terms_are_whole_words_with_their_attributes():
    dictionary = {"黑色": ["black"], "的": ["of"], "狗": ["dog"], "热狗": ["hot dog"], "吃": ["to eat"]}
    text = corpus("黑色的狗吃热狗。", "黑色 的 狗 吃 热狗 吃", language="zh")
    terms = foreign_terms(text, "phrases", 50, dictionary, lambda _: {})
    assert {Term(name="黑色的狗", phrase="black dog"), Term(name="热狗", phrase="hot dog")} <= set(terms)
