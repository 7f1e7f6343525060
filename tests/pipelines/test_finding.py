import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import uncap
from painting import painted
from planted import Planted
from uncap.cluster.storage import Location
from uncap.pipelines.find.index import Index
from uncap.pipelines.stored.store import Row, Store, write_shard
from world import extracted

ODD = '<img src=x onerror="alert(1)"> & blå.png'


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "photos").mkdir()
    for name, paint in {"1.png": "red", "2.png": "green", ODD: "blue", "4.png": "red"}.items():
        painted(paint).save(folder / name)
    Image.new("RGB", (32, 32)).save(folder / "blank.png")
    return extracted(folder, Planted.identify(), tmp_path / "store").location.uri


def ids(results):
    return [result["image_id"] for result in results]


def test_the_command_prints_ids_alone_best_first_and_never_a_blank_picture(store, uncap_says):
    said = uncap_says("find", "--store", store, "something red")
    assert said.status == 0 and said.out.splitlines()[:2] == ["1.png", "4.png"]
    assert sorted(said.out.splitlines()[2:]) == ["2.png", ODD]
    assert uncap_says("find", "--store", store, "green", "--top", 1).out == "2.png\n"


def test_a_picture_is_a_query_in_any_form(store, tmp_path):
    (picture := painted("green")).save(tmp_path / "query.PNG")
    picture.save(data := io.BytesIO(), "PNG")
    for query in ("query.PNG", tmp_path / "query.PNG", picture, data.getvalue(), np.array(picture), "2.png"):
        [best] = uncap.find(store, query, top=1)
        assert best == {"image_id": "2.png", "score": pytest.approx(1, abs=1e-3)}


def test_words_stay_words_beside_a_file_of_that_name(store, tmp_path):
    painted("green").save(tmp_path / "red", "PNG")
    assert ids(uncap.find(store, "red", top=2)) == ["1.png", "4.png"]


def test_a_search_never_lists_the_whole_store(store, monkeypatch):
    monkeypatch.delattr(Store, "entries_of")
    assert ids(uncap.find(store, "green", top=1)) == ["2.png"]


def test_a_store_that_has_changed_is_loaded_again(store, tmp_path):
    assert "0.png" not in ids(uncap.find(store, "green"))
    painted("green").save(tmp_path / "photos" / "0.png")
    extracted(tmp_path / "photos", Planted.identify(), store)
    assert ids(uncap.find(store, "green", top=2)) == ["0.png", "2.png"]


@pytest.mark.parametrize("top", [1, 7, 1000])
def test_the_ranking_is_exact_though_pictures_differ_by_less_than_the_rounding(tmp_path, top):
    drawn, place = torch.randn(601, 64, generator=torch.Generator().manual_seed(0)), Location.of(tmp_path)
    embeddings, query = functional.normalize(drawn[0] + 0.01 * drawn[1:]).half(), functional.normalize(drawn[5], dim=0)
    rows = [Row(f"{n:03}", "", "", "", 1, 1, one) for n, one in enumerate(embeddings)]
    index = Index(Store(place, Planted.identify(), [write_shard(place, rows[n::100]) for n in range(100)], []))
    exact = (embeddings.double() @ query.double()).sort(descending=True)
    hits = index.best(query, top)
    assert [hit.score for hit in hits] == pytest.approx(exact.values[:top].tolist(), abs=1e-6)
    assert [int(hit.id) for hit in hits[:7]] == exact.indices[: min(top, 7)].tolist()


def test_a_real_tower_finds_a_picture_by_itself_and_reads_a_long_text_to_its_end(tiny, tiny_encoder, uncap_says):
    store = tiny_encoder.store.location.uri
    assert uncap_says("find", "--store", store, tiny.images / "007.png", "--precision", "fp32").out[:8] == "007.png\n"
    texts = ("一只狗", "a dog " * 200, "a dog " * 100 + "two cats on a sofa " * 100)
    short, long, other = (uncap_says("find", "--store", store, text).out for text in texts)
    assert len(short.splitlines()) == 20 and long != other


def test_bad_input_is_named_and_nothing_is_lost(store, tiny, tiny_encoder, tmp_path, uncap_says):
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "mine.html").write_text("my own page")
    for arguments, message in {
        (store, " "): "the query is empty",
        (store, "gone.jpg"): "gone.jpg is neither a file nor a picture in",
        (store, "cut.jpg"): "cut.jpg cannot be read",
        (store, "photos/blank.png"): "is blank",
        (store, "red", "--top", 0): "--top is 0",
        (store, "red", "--html", "mine.html"): "is not a page that uncap wrote",
        (store, "red", "--encoder", tiny_encoder.weights): "no embeddings by",
        (tiny.store.location.uri, "red"): "no embeddings. Add them with uncap extract",
        ("photos", "red"): "Make one with uncap extract",
    }.items():
        said = uncap_says("find", "--store", *arguments)
        assert said.status and message in said.err and not said.out
    assert (tmp_path / "mine.html").read_text() == "my own page"


def test_the_page_escapes_the_query_and_says_which_picture_has_moved(store, tmp_path):
    (tmp_path / "photos" / "2.png").unlink()
    for _ in range(2):
        uncap.find(store, "<script>blue</script>", html="found.html")
    text = (tmp_path / "found.html").read_text()
    assert "<script>" not in text and "<img src=x" not in text
    assert text.count("data:image/jpeg") == 3 and text.count("It is no longer at") == 1


@pytest.mark.slow
def test_the_page_shows_the_pictures_in_their_order(store, tmp_path, page):
    found = uncap.find(store, tmp_path / "photos" / ODD, html="found.html")
    page.goto((tmp_path / "found.html").as_uri())
    assert page.locator("figcaption bdi").all_inner_texts() == ids(found) and ids(found)[0] == ODD
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 5
    page.locator("summary").first.click()
    assert page.locator(".zoom[open] img").bounding_box()["width"] == 360
