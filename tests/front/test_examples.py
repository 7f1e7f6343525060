"""The manual's examples work. They are read from README.md and docs/, so a new page needs nothing here.

Each runs on small files of the names that it uses. One that needs Ray runs until it would start it, by when it has
checked all of its input. test_installed.py follows the tutorial on Ray to its end.
"""

import json
import re
import shlex
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from PIL import PngImagePlugin
from starlette.routing import Match
from typer.main import get_command

import uncap
from uncap.cli.commands import app
from uncap.cluster.connection import Cluster
from uncap.cluster.storage import Location
from uncap.models.core.config import keys_of
from uncap.models.detected.detectors.owlvit import OwlVit
from uncap.models.encoders.base import Encoder
from uncap.models.methods import known_settings
from uncap.pipelines.settings import CommandSettings
from uncap.pipelines.stored.bundles import write_bundle
from uncap.pipelines.stored.checks import Check, Checked
from uncap.pipelines.stored.runs import Run
from uncap.serve.config import ServeSettings
from uncap.serve.guards import Gate
from uncap.serve.schemas import Captions
from uncap.serve.service import Service
from uncap.serve.web import create_app
from uncap.tune.reviewed import FEWEST
from world import make_pictures, picture

CHECKOUT = Path(__file__).parents[2]
PAGES = {file.name: file.read_text() for file in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))}
COMMANDS = get_command(app).commands
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PICTURE = r"[\w/-]+\.(?:jpg|png)"
FILLED = ("Title", "Body (HTML)", "Image Alt Text", "Tags")
"""The empty columns of a table of images, for --into."""


def blocks(language):
    return [(page, code) for page, text in PAGES.items() for kind, code in FENCED.findall(text) if kind == language]


def commands():
    """Those that stand on a line of their own, or end a `ray job submit`. A bucket becomes a folder."""
    for page, text in PAGES.items():
        code = "".join(code for kind, code in FENCED.findall(text) if kind == "sh")
        code += "\n".join(re.findall(r"^    +(uncap .*)", FENCED.sub("", text), re.MULTILINE))
        for line in re.findall(r"(?:^| -- )\s*uncap (.*)", code.replace("\\\n", " "), re.MULTILINE):
            words = shlex.split(re.sub(r"\b(?:s3|gs)://", "", line), comments=True)
            yield pytest.param(words, id=f"{page}: {' '.join(words)}")


def quoted(pattern):
    """Each page's words in backticks that match."""
    spans = ((page, span) for page, text in PAGES.items() for span in re.findall("`([^`]+)`", FENCED.sub("", text)))
    return [(page, found) for page, span in spans if (found := re.match(pattern, span))]


class RayWouldStart(BaseException):
    pass


@pytest.fixture(scope="module")
def finished_run(tiny_encoder, world, tmp_path_factory):
    """It has every style that the manual asks for. Training needs Ray, so its default model is made apart."""
    styles = dict.fromkeys(re.findall(r"--style ([a-z]\w*)|style=\"(\w+)", "".join(PAGES.values())))
    sentences = {"plain": world.sentences} | {"".join(name): world.styles["excited"] for name in styles}
    run = tmp_path_factory.mktemp("manual") / "run"
    uncap.train(tiny_encoder.store.location.uri, sentences, run, method="retrieval", encoder=tiny_encoder.weights)
    bundle = world.train("matched", {"training.epochs": 1}, store=tiny_encoder.store, sentences=sentences)
    write_bundle(
        replace(bundle, facts=bundle.facts | {"run": Run(Location.of(run)).config()["key"]}), Location.of(run / "model")
    )
    return run


@pytest.fixture
def provide(finished_run, tiny, tiny_encoder, world, tmp_path, monkeypatch):
    """Makes the input that an option names, in an empty working folder."""

    def stop(_):
        raise RayWouldStart

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Cluster, "connect", stop)
    monkeypatch.setattr(Encoder, "default_weights", str(tiny_encoder.weights))
    monkeypatch.setattr(OwlVit, "default_weights", tiny.identity.weights)

    def table(place, columns, count=2):
        rows = [
            {"image": f"photos/{file.name}"} | columns
            for file in sorted(make_pictures(Path("photos"), count).iterdir())
        ]
        lines = map(json.dumps, rows) if place.suffix == ".jsonl" else map(",".join, [rows[0], *map(dict.values, rows)])
        place.write_text("\n".join(lines) + "\n")

    def check(place):
        captions = [Checked(f"{number}.jpg", "", "", "A dog.", 0.9) for number in range(300)]
        drawn = Check.drawn(Run(Location.of(finished_run)).config()["key"], {}, captions)
        place.write_text(
            json.dumps(drawn.document | {"answers": {one.image_id: "right" for one in drawn.captions[:100]}})
        )

    def make(option, name, columns=()):
        place, facts = Path(name.rpartition("=")[2].removesuffix("/model")), dict.fromkeys(columns or ["brand"], "Puma")
        makers = {
            "picture": lambda: picture(0).save(place),
            "--images": lambda: (
                table(place, facts | dict.fromkeys(FILLED, "")) if place.suffix else make_pictures(place, 2)
            ),
            "--facts": lambda: table(place, facts),
            "--corrections": lambda: table(place, {"caption": "A typed caption."}, FEWEST),
            "check": lambda: check(place),
            "--check": lambda: check(place),
            "--sentences": lambda: shutil.copy(world.sentences, place),
            "--block": lambda: place.write_text("dog\n"),
            "--vocabulary": lambda: place.write_text("Animal\n\tDog\nBoat\n"),
            "--store": lambda: shutil.copytree(tiny_encoder.store.location.local, place),
            "--model": lambda: shutil.copytree(finished_run, place),
            "--encoder": lambda: shutil.copytree(tiny_encoder.weights, place),
        }
        if option in makers and not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            makers[option]()

    return make


@pytest.mark.parametrize("words", list(commands()))
def test_a_command(words, provide, uncap_says):
    used = re.search(r"--use ((?:[^-]\S* ?)+)", " ".join(words))
    columns = re.split("[ ,]", used[1].strip()) if used else ()
    changes_a_run = words[0] == "train" and "--sentences" not in words
    for option, value in pairwise(words):
        option = "--model" if option == "--out" and changes_a_run else option
        provide("picture" if re.fullmatch(PICTURE, value) else option, value, columns)
    if words[0] == "fit" and not {"--sentences", "--pairs"} & {*words}:
        (text := PngImagePlugin.PngInfo()).add_text("Description", "A dog on the beach.")
        picture(0).save(Path(words[words.index("--images") + 1], "described.png"), pnginfo=text)
    if "--withdraw" in words:
        Path("earlier.csv").write_text(f"image,caption\n{words[words.index('--withdraw') + 1]},A typed caption.\n")
        uncap.train(None, None, words[words.index("--out") + 1], corrections="earlier.csv")
    with suppress(RayWouldStart):
        said = uncap_says(*words)
        assert said.status == 0, said.err
        written = [words[at + 1] for at, word in enumerate(words) if word in ("--out", "--html")]
        assert all(Path(name).exists() for name in written) and (written or said.out or said.err)


@pytest.mark.parametrize(("page", "code"), [block for block in blocks("python") if "import uncap" in block[1]])
def test_a_python_program(page, code, provide):
    for option, pattern in (("--model", r'"(run[\w/-]*)"'), ("picture", f'"({PICTURE})"'), ("--images", '"(photos)"')):
        for name in re.findall(pattern, code):
            provide(option, name)
    provide("--sentences", "sentences.txt")
    provide("--images", "products.csv")
    with suppress(RayWouldStart):
        exec(compile(code, page, "exec"), {})


def test_the_space_of_a_sweep(provide):
    [space] = [code for _, code in blocks("yaml") if "--space" in code]
    Path("space.yaml").write_text(space)
    provide("--store", "store")
    provide("--sentences", "sentences.txt")
    with pytest.raises(RayWouldStart):
        uncap.sweep("store", "sentences.txt", "sweep", space="space.yaml")


def test_the_commands_and_options_in_running_text_exist():
    mentions = quoted(r"uncap ([a-z]+)(.*)")
    for page, found in mentions:
        assert found[1] in COMMANDS, f"{page}: {found[0]}"
        options = {"--help", *(option for parameter in COMMANDS[found[1]].params for option in parameter.opts)}
        assert set(re.findall(r"--[a-z-]+", found[2])) <= options, f"{page}: {found[0]}"
    assert mentions and list(commands())


def test_the_settings_and_functions_in_running_text_exist():
    known = {*known_settings(), *keys_of(CommandSettings), *keys_of(ServeSettings)}
    sections = "|".join({key.partition(".")[0] for key in known if "." in key})
    settings = quoted(rf"(?:{sections})\.(?!(?:py|json|yaml|safetensors|txt)$)[a-z_]+(?==|$)")
    assert settings and [(page, found[0]) for page, found in settings if found[0] not in known] == []
    functions = quoted(r"uncap\.([a-z_]+)(?:\(|$)")
    assert functions and [(page, found[0]) for page, found in functions if not hasattr(uncap, found[1])] == []


def test_the_routes_exist_and_the_reply_has_the_fields_that_are_shown():
    served = create_app(Service(None, ServeSettings()), Gate((), False))
    routes = quoted(r"(GET|POST) (/\S*)")
    for page, found in routes:
        request = {"type": "http", "method": found[1], "path": found[2], "headers": []}
        assert any(route.matches(request)[0] == Match.FULL for route in served.routes), f"{page}: {found[0]}"
    [reply] = [json.loads(code) for _, code in blocks("json") if '"results"' in code]
    assert routes and Captions.model_validate(reply).model_dump(mode="json") == reply
