"""The options that several commands share. The Python functions and the command line both take them from here."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, ParamSpec, TypedDict, TypeVar, get_args, get_type_hints

from uncap.models.core.options import Flag, declared
from uncap.models.wording.options import ModelOptions

P = ParamSpec("P")
R = TypeVar("R")

Place = str | os.PathLike[str]
Sentences = Place | Iterable[str] | Mapping[str, Place | Iterable[str]]
"""A file or the sentences themselves; or either of those for each style."""
Images = Place | Iterable[Any] | Any
"""A source such as a folder, a list of images, a Hugging Face data set or a Ray Dataset."""
Settings = Mapping[str, Any]


class PrecisionOption(TypedDict, total=False):
    precision: Annotated[
        str, Flag("NAME", "The vision models', for images and sentences: auto, fp32, bf16, fp16 or int8.", "auto")
    ]


class _Images(TypedDict, total=False):
    detector: Annotated[str | None, Flag("NAME", "Use a detector: owlvit, detr or detectron2.")]
    classes: Annotated[Place | None, Flag("FILE", "Class names, one a line, for detectron2 or imported features.")]
    sample: Annotated[int | None, Flag("N", "Take only N of the images, to try things first.")]
    prune: Annotated[bool, Flag(None, "Drop stored images that the source no longer has.", False)]


class EncoderOption(TypedDict, total=False):
    encoder: Annotated[
        Place | None,
        Flag("NAME", "The hub name or folder of another image-text model, as transformers or open_clip saves it."),
    ]


class MethodOption(TypedDict, total=False):
    method: Annotated[
        str | None,
        Flag("NAME", "matched (the default), retrieval, object-centric, sre-fine, sre-coarse, or a baseline."),
    ]


class _Preset(TypedDict, total=False):
    preset: Annotated[str | None, Flag("NAME", "paper: the method's published recipe.")]


class TermOptions(TypedDict, total=False):
    language: Annotated[str | None, Flag("CODE", "The sentences' language, such as fr or zh. By default en.")]
    dictionary: Annotated[Place | None, Flag("FILE", "Their words' English: MUSE, CC-CEDICT or two columns.")]
    terms: Annotated[Place | None, Flag("FILE", "What to look for, instead of the corpus's own terms.")]


class _Supervision(TypedDict, total=False):
    pairs: Annotated[Place | None, Flag("FILE", "Captions of some of the images, with their ids.")]
    pairs_column: Annotated[str | None, Flag("NAME", "The column of text in --pairs, if it differs from --column.")]
    relationships: Annotated[Place | None, Flag("FILE", "A scene-graph detector's output, for object-centric.")]
    labels: Annotated[Place | None, Flag("FILE", "Tags of some of the images, to train a concept extractor on.")]


class BlockOption(TypedDict, total=False):
    block: Annotated[Place | None, Flag("FILE", "Words and phrases, one a line, that no caption may hold.")]


class _Encoding(TypedDict, total=False):
    encoding: Annotated[str | None, Flag("NAME", "That of files that are not Unicode, such as cp1252. Else detected.")]


class ColumnOption(_Encoding, total=False):
    column: Annotated[str | None, Flag("NAME", "The column of text, by name or number.")]


class TableOptions(ColumnOption, total=False):
    split: Annotated[str | None, Flag("NAME", "The split to read, if the file has splits, or all.")]


class _Run(TypedDict, total=False):
    exclude: Annotated[
        Place | None,
        Flag("PATH", "Leave out these images and their sentences: a folder, references or a list of ids."),
    ]
    workers: Annotated[int | None, Flag("N", "Training workers. By default one a GPU, or else one.")]
    seed: Annotated[int | None, Flag("N", "The random seed. By default 0.")]


class _OlderRun(TypedDict, total=False):
    corrections: Annotated[
        Place | None, Flag("FILE", "What the review page saved, or an edited table. A finished model takes it in.")
    ]
    withdraw: Annotated[
        Place | Iterable[Place] | None, Flag("IMAGE", "Withdraw this image's corrections. Repeat it for several.")
    ]
    overwrite: Annotated[bool, Flag(None, "Replace a run that had other settings or inputs.", False)]


class _ConfigFile(TypedDict, total=False):
    config: Annotated[Place | None, Flag("YAML", "A file of settings, or a run's config.yaml.")]


class SettingsOption(TypedDict, total=False):
    settings: Annotated[Settings | None, Flag("[KEY=VALUE]...", "Settings, such as limits.megapixels=50.")]


class AddressOption(TypedDict, total=False):
    address: Annotated[str | None, Flag("HOST:PORT", "A Ray cluster to join. By default RAY_ADDRESS.")]


class ExtractOptions(
    _Images, EncoderOption, PrecisionOption, _Encoding, _ConfigFile, SettingsOption, AddressOption
): ...


class _Learning(MethodOption, _Preset, EncoderOption, TermOptions, _Supervision, BlockOption, TableOptions, _Run): ...


class SweepOptions(_Learning, PrecisionOption, _ConfigFile, SettingsOption, AddressOption): ...


class TrainOptions(_OlderRun, SweepOptions): ...


class FitOptions(_Images, TrainOptions): ...


class _Outputs(TypedDict, total=False):
    out: Annotated[
        Place | None, Flag("FILE", "Write .json (COCO results), .jsonl, .csv, .xlsx, .parquet or metadata.jsonl.")
    ]
    into: Annotated[
        str | Sequence[str] | Mapping[str, Mapping[str, Any] | None] | None,
        Flag(
            "COLUMN",
            "Fill the empty cells of this column of your table, and add none. Repeat it for several, each perhaps "
            "with its own options, as in Title:style=titles,length=short.",
        ),
    ]
    add: Annotated[
        str | Sequence[str] | Mapping[str, Mapping[str, Any] | None] | None,
        Flag("COLUMN", "As --into, but the column is added to your table, or to a new table of the images."),
    ]
    vocabulary: Annotated[
        Place | None, Flag("FILE", "Give keywords from this list only: a term a line, or Lightroom's keyword list.")
    ]
    sidecars: Annotated[bool, Flag(None, "Write a .txt file beside each image.", False)]
    xmp: Annotated[bool, Flag(None, "Write the description and alt text into an XMP file beside each image.", False)]
    copies: Annotated[Place | None, Flag("DIR", "Write them into copies of the images, as Lightroom needs.")]
    html: Annotated[Place | None, Flag("FILE", "Write a page on which to review the captions.")]
    overwrite: Annotated[bool, Flag(None, "Also replace captions that people wrote or changed, and sidecars.", False)]
    only_new: Annotated[bool, Flag(None, "Do only the images that have no caption yet, or have changed since.", False)]


class _MaxError(TypedDict, total=False):
    max_error: Annotated[
        float | None, Flag("P", "The share of unread captions that may be wrong, such as 0.1 for 10%.")
    ]


class _Release(TypedDict, total=False):
    only: Annotated[
        str | None, Flag("WHICH", "reviewed: hold back every other caption. passed: keep those that pass --check too.")
    ]
    check: Annotated[Place | None, Flag("FILE", "The check that the review page saved. It needs --max-error.")]


class CheckOptions(_MaxError, SettingsOption): ...


class CaptionCommandOptions(
    _Outputs,
    _Release,
    _MaxError,
    ModelOptions,
    EncoderOption,
    BlockOption,
    TableOptions,
    PrecisionOption,
    SettingsOption,
    AddressOption,
): ...


class FindOptions(EncoderOption, PrecisionOption, SettingsOption): ...


class EvaluateOptions(TableOptions, SettingsOption): ...


class InspectOptions(MethodOption, _Preset, TermOptions, BlockOption, TableOptions, _ConfigFile, SettingsOption): ...


class DataOptions(ColumnOption, SettingsOption): ...


class ServeOptions(PrecisionOption, SettingsOption, AddressOption): ...


def unpacked(function: Callable[..., Any]) -> tuple[list[inspect.Parameter], dict[str, tuple[Any, Flag]]]:
    """A function's own parameters, and the options that its `**options: Unpack[...]` stands for."""
    parameters = inspect.signature(function).parameters.values()
    own = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]
    if len(own) == len(parameters):
        return own, {}
    return own, declared(get_args(get_type_hints(function)["options"])[0])


def with_parameters(wrapper: Callable[P, R], parameters: list[inspect.Parameter]) -> Callable[P, R]:
    signature = inspect.signature(wrapper).replace(parameters=parameters)
    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    wrapper.__annotations__ = {one.name: one.annotation for one in parameters} | {"return": signature.return_annotation}
    return wrapper


def spelled_out(function: Callable[P, R]) -> Callable[P, R]:
    """Shows each option as a keyword argument, refuses any other, and hands the function all of them."""
    own, options = unpacked(function)
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        bound = inspect.signature(call).bind(*arguments, **keywords)
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    shared = [keyword(name, default=flag.default, annotation=kind) for name, (kind, flag) in options.items()]
    return with_parameters(call, own + shared)
