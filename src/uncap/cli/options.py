"""The options that several commands share."""

import logging
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from uncap.models.core.errors import InputError

_SETTING = re.compile(r"([a-z_.]+)=(.*)", re.DOTALL)


def _be_verbose(wanted: bool) -> None:
    if wanted:
        logging.getLogger("uncap").setLevel(logging.DEBUG)


def is_setting(word: str) -> bool:
    return _SETTING.fullmatch(word) is not None


def parse_settings(words: list[str] | None) -> dict[str, Any]:
    """Values stay text, which the configs convert, except for null."""
    settings = {}
    for word in words or []:
        if not (found := _SETTING.fullmatch(word)):
            raise InputError(
                f"{word} is neither an option's value nor a setting such as training.epochs=4. "
                "If it comes from a pattern, put the pattern in quotes."
            )
        settings[found[1]] = None if found[2].lower() in ("null", "none") else found[2]
    return settings


def parse_models(words: list[str]) -> dict[str, str]:
    """NAME=BUNDLE, or one bundle without a name."""
    models = {}
    for word in words:
        named = None if Path(word).exists() else re.fullmatch(r"([\w.-]+(?:/[\w.-]+)?)=(.+)", word)
        name, place = named.groups() if named else ("default", word)
        if name in models:
            raise InputError(f"two models are called {name}. Name each, as in --model en=run/model.")
        models[name] = place
    return models


IMAGES_HELP = "A folder, a quoted pattern, a zip, tar or Parquet file, or a list of paths."

Images = Annotated[str, Option(metavar="SRC", help=IMAGES_HELP)]
Sentences = Annotated[
    str | None, Option(metavar="FILE", help="Sentences: text, CSV, JSON or Parquet. Any ids are not used.")
]
RunFolder = Annotated[str, Option(metavar="RUN", help="The run folder. The model goes into RUN/model.")]
Detector = Annotated[str | None, Option(metavar="NAME", help="owlvit (the default), detr or detectron2.")]
Classes = Annotated[
    str | None, Option(metavar="FILE", help="Class names, one a line, for detectron2 or imported features.")
]
Relationships = Annotated[
    str | None, Option(metavar="FILE", help="A scene-graph detector's output, for object-centric.")
]
Labels = Annotated[
    str | None, Option(metavar="FILE", help="Tags of some of the images, to train a concept extractor on.")
]
Sample = Annotated[int | None, Option(metavar="N", help="Detect only N of the images, to try things first.")]
Prune = Annotated[bool, Option("--prune", help="Drop stored images that the source no longer has.")]
Precision = Annotated[str, Option(metavar="NAME", help="The detector's: auto, fp32, bf16, fp16 or int8.")]
Method = Annotated[
    str | None,
    Option(metavar="NAME", help="matched (the default), object-centric, sre-fine, sre-coarse, or a baseline."),
]
Preset = Annotated[str | None, Option(metavar="NAME", help="paper: the method's published recipe.")]
Terms = Annotated[str | None, Option(metavar="FILE", help="What to look for, instead of the corpus's own terms.")]
Language = Annotated[
    str | None, Option(metavar="CODE", help="The sentences' language, such as fr or zh. By default en.")
]
Dictionary = Annotated[str | None, Option(metavar="FILE", help="Their words' English: MUSE, CC-CEDICT or two columns.")]
Pairs = Annotated[str | None, Option(metavar="FILE", help="Captions of some of the images, with their ids.")]
Block = Annotated[str | None, Option(metavar="FILE", help="Words and phrases, one a line, that no caption may hold.")]
Store = Annotated[str, Option("--store", metavar="STORE", help="A region store from uncap extract.")]
Column = Annotated[str | None, Option(metavar="NAME", help="The column of text, by name or number.")]
Split = Annotated[str | None, Option(metavar="NAME", help="The split to read, if the file has splits, or all.")]
Exclude = Annotated[
    str | None,
    Option(
        metavar="PATH",
        help="Leave out these images and their sentences: a folder, references or a list of ids.",
    ),
]
Workers = Annotated[int | None, Option(metavar="N", help="Training workers. By default one a GPU, or else one.")]
Seed = Annotated[int | None, Option(metavar="N", help="The random seed. By default 0.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a run that had other settings or inputs.")]
ConfigFile = Annotated[str | None, Option(metavar="YAML", help="A file of settings, or a run's config.yaml.")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="A Ray cluster to join. By default RAY_ADDRESS.")]
Settings = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as limits.megapixels=50.")
]
Verbose = Annotated[bool, Option("--verbose", help="Show tracebacks and where Ray's logs are.", callback=_be_verbose)]
