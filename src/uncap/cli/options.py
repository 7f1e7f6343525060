"""From a command's shared options to flags, and from words of the command line to settings."""

import functools
import inspect
import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from uncap.models.core.errors import InputError
from uncap.models.core.options import Flag
from uncap.options import Place, unpacked, with_parameters

_SETTING = re.compile(r"([a-z_.]+)=(.*)", re.DOTALL)


def _be_verbose(wanted: bool) -> None:
    if wanted:
        logging.getLogger("uncap").setLevel(logging.DEBUG)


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


def paths_and_settings(words: list[str] | None) -> tuple[list[str], dict[str, Any]]:
    """A file whose name looks like a setting is still a file."""
    settings = [word for word in words or [] if _SETTING.fullmatch(word) and not Path(word).exists()]
    return [word for word in words or [] if word not in settings], parse_settings(settings)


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


IMAGES_HELP = "A folder, a quoted pattern, a zip, tar or Parquet file, or a list or table of paths."

Images = Annotated[str, Option(metavar="SRC", help=IMAGES_HELP)]
Sentences = Annotated[
    str | None, Option(metavar="FILE", help="Text, a table, JSON, or a folder of .txt files. Any ids are not used.")
]
RunFolder = Annotated[str, Option(metavar="RUN", help="The run folder. The model goes into RUN/model.")]
STORE_HELP = "A store from uncap extract."
Verbose = Annotated[bool, Option("--verbose", help="Show tracebacks and where Ray's logs are.", callback=_be_verbose)]


def _as_flag(name: str, kind: Any, flag: Flag) -> inspect.Parameter:
    if name == "settings":
        annotation: Any = Annotated[list[str] | None, Argument(metavar=flag.metavar, help=flag.help)]
    else:
        option = Option(f"--{name.replace('_', '-')}", metavar=flag.metavar, help=flag.help)
        annotation = Annotated[str | None if kind == Place | None else kind, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=flag.default, annotation=annotation)


def with_flags(**helps: str | None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command --verbose, and a flag for each of its `**options`: with other help, or for None, no flag."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own, options = unpacked(command)
        flags = [
            _as_flag(name, kind, replace(flag, help=helps.get(name) or flag.help))
            for name, (kind, flag) in options.items()
            if helps.get(name, "") is not None
        ]

        @functools.wraps(command)
        def call(verbose: bool, **given: Any) -> None:
            command(**given | ({"settings": parse_settings(given["settings"])} if "settings" in given else {}))

        verbose = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Verbose)
        return with_parameters(call, [*own, *flags, verbose])

    return decorate
