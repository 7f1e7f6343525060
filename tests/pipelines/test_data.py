import http.server
import io
import json
import threading
import zipfile

import pytest

from world import encoded, make_pictures, picture


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def coco_name(number):
    return f"COCO_{'train' if number < 6 else 'val'}2014_{number:012}.jpg"


SPLITS = ["train"] * 6 + ["restval"] * 2 + ["val", "test", "test"]
KARPATHY = [
    {
        "filename": coco_name(n),
        "cocoid": n,
        "imgid": 99 - n,
        "split": split,
        "sentences": [{"raw": f"A view of thing {n}"}],
    }
    for n, split in enumerate(SPLITS)
]
PUBLISHED = {
    "train2014.zip": zipped({f"train2014/{coco_name(n)}": encoded(picture(n)) for n in range(6)}),
    "val2014.zip": zipped({f"val2014/{coco_name(n)}": encoded(picture(n)) for n in range(6, 11)}),
    "caption_datasets.zip": zipped({"dataset_coco.json": json.dumps({"images": KARPATHY})}),
    "Flickr8k_Dataset.zip": zipped({f"Flicker8k_Dataset/p{n}.jpg": encoded(picture(n)) for n in range(11)}),
    "Flickr8k_text.zip": zipped(
        {
            "Flickr8k.token.txt": "".join(f"p{n}.jpg#0\tA view of thing {n}\n" for n in range(11)),
            "Flickr_8k.trainImages.txt": "".join(f"p{n}.jpg\n" for n in range(8)),
            "Flickr_8k.testImages.txt": "p9.jpg\np10.jpg\n",
        }
    ),
}


@pytest.fixture
def publisher(monkeypatch):
    """Serves the files, and drops the connection halfway through each the first time."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start, data = int(self.headers["Range"][6:-1]), PUBLISHED.get(self.path[1:])
            asked.append(start)
            if data is None:
                return self.send_error(404)
            self.send_response(206)
            self.send_header("Content-Length", str(len(data) - start))
            self.end_headers()
            return self.wfile.write(data[start:] if start else data[: len(data) // 2])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def sides(folder):
    """The numbers of the things on each side of a split."""

    def described(name, images):
        rows = json.loads((folder / name).read_text())["annotations"]
        assert {row["image_id"] for row in rows} == {str(f.relative_to(images)) for f in images.rglob("*.*")}
        return {int(row["caption"].split()[-1]) for row in rows}

    written = {int(line.split()[-1]) for line in (folder / "sentences.txt").read_text().splitlines()}
    return described("baseline-pairs.json", folder / "images"), written, described("references.json", folder / "test")


@pytest.mark.parametrize("name", ["coco", "flickr8k"])
def test_a_benchmark_is_fetched_resumably_and_split_three_ways(name, publisher, tmp_path, uncap_says):
    url, asked = publisher
    said = uncap_says("data", name, "--out", tmp_path, "--mirror", url)
    assert said.status == 0 and (tmp_path / "LICENCE.txt").read_text() in said.err
    images, sentences, test = sides(tmp_path)
    assert (len(images), images | sentences, images & sentences, test) == (4, set(range(8)), set(), {9, 10})
    assert not any(asked[::2]) and all(asked[1::2])
    asked.clear()
    assert uncap_says("data", name, "--out", tmp_path, "--mirror", url).status == 0 and not asked


def test_a_missing_download_says_what_to_do(publisher, tmp_path, uncap_says):
    said = uncap_says("data", "coco", "--out", tmp_path, "--mirror", f"{publisher[0]}/gone")
    assert said.status == 2 and "404" in said.err and "yourself" in said.err


def test_ones_own_pairs_are_split_and_another_split_never_mixes_in(tmp_path, uncap_says):
    (tmp_path / "c.csv").write_text("image,caption\n" + "".join(f"{n:03}.png,A view of thing {n}\n" for n in range(20)))
    command = ("data", "unpair", "--images", make_pictures(tmp_path / "in", 21), "--pairs", tmp_path / "c.csv")
    assert "1 without a caption" in uncap_says(*command, "--out", tmp_path / "out").err
    parts = sides(tmp_path / "out")
    assert list(map(len, parts)) == [9, 9, 2] and set.union(*parts) == set(range(20))
    assert "another split" in uncap_says(*command, "--out", tmp_path / "out", "--seed", 1).err
