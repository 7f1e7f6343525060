"""The commands. Each hands its options to the function of the same name, and prints the result."""

import json
from pathlib import Path
from typing import Annotated, Any, Unpack

import typer
from typer import Argument, Option

import uncap
from uncap.arguments import as_settings, at, blocking, limits_of, maybe
from uncap.cli import options as o
from uncap.models.core.errors import InputError
from uncap.options import (
    AddressOption,
    CaptionCommandOptions,
    CheckOptions,
    DataOptions,
    EvaluateOptions,
    ExtractOptions,
    FindOptions,
    FitOptions,
    InspectOptions,
    ServeOptions,
    SettingsOption,
    SweepOptions,
    TrainOptions,
)

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"uncap {uncap.__version__}")
        raise typer.Exit


@app.callback()
def _uncap(
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_print_version)] = False,
    verbose: o.Verbose = False,
) -> None:
    """Learn to caption images from a folder of images and an unrelated list of sentences.

    To see it work, run `uncap demo`. A command that was stopped continues when it is run again.
    """


@app.command()
@o.with_flags()
def demo(out: Annotated[str, Option(metavar="DIR", help="Where to put its files.")] = "uncap-demo") -> None:
    """Run the whole pipeline on a toy example."""
    from uncap.demo import run_demo

    print(run_demo(Path(out)))


@app.command()
@o.with_flags()
def fit(
    images: o.Images,
    out: o.RunFolder,
    sentences: o.Sentences = None,
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="Keep what is extracted here, not in RUN/store.")
    ] = None,
    **options: Unpack[FitOptions],
) -> None:
    """Learn a captioner from images and sentences: extract, then train."""
    print(uncap.fit(images, o.parse_sentences(sentences), out, store=store, **options))


@app.command()
@o.with_flags()
def extract(
    out: Annotated[str, Option(metavar="STORE", help="The store to make or bring up to date.")],
    images: Annotated[str | None, Option(metavar="SRC", help=o.IMAGES_HELP)] = None,
    from_features: Annotated[
        str | None, Option(metavar="FILE", help="Import bottom-up TSV, or a folder of .npz.")
    ] = None,
    attributes: Annotated[
        str | None, Option(metavar="FILE", help="The imported attributes' names, one a line.")
    ] = None,
    labels: Annotated[str | None, Option(metavar="FILE", help="Each box's class, for features without any.")] = None,
    for_method: Annotated[
        str | None, Option("--for", metavar="METHOD", help="Extract what this method needs, instead of the default's.")
    ] = None,
    **options: Unpack[ExtractOptions],
) -> None:
    """Embed images, once, into a store; and detect their objects if a detector is named."""
    store = uncap.extract(
        images, out, from_features=from_features, attributes=attributes, labels=labels, for_method=for_method, **options
    )
    print(store)


@app.command()
@o.with_flags()
def train(
    out: o.RunFolder,
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help=f"{o.STORE_HELP} Without one, it needs no image.")
    ] = None,
    sentences: o.Sentences = None,
    **options: Unpack[TrainOptions],
) -> None:
    """Train a captioner on sentences, and on a store of images if there is one."""
    print(uncap.train(store, o.parse_sentences(sentences), out, **options))


@app.command()
@o.with_flags(workers="Training workers for each trial.")
def tune(
    store: Annotated[str, Option("--store", metavar="STORE", help=o.STORE_HELP)],
    out: Annotated[str, Option(metavar="SWEEP", help="The sweep's folder. The best model goes into SWEEP/model.")],
    sentences: o.Sentences = None,
    trials: Annotated[int, Option(metavar="N", help="How many trials the sweep should have in the end.")] = 16,
    space: Annotated[str | None, Option(metavar="YAML", help="The settings to search, and their ranges.")] = None,
    references: Annotated[
        str | None, Option(metavar="FILE", help="Judge trials by CIDEr on these images of the store. This uses pairs.")
    ] = None,
    corrections: Annotated[
        str | None, Option(metavar="FILE", help="Judge trials on these reviewed captions. The best model keeps them.")
    ] = None,
    guess: Annotated[bool, Option("--guess", help="Judge the captions that uncap caption --guess writes.")] = False,
    **options: Unpack[SweepOptions],
) -> None:
    """Search for better settings, by your corrections or without a single pair."""
    text = o.parse_sentences(sentences)
    judged: dict[str, Any] = {"references": references, "corrections": corrections, "guess": guess}
    print(uncap.sweep(store, text, out, trials=trials, space=space, **judged, **options))


@app.command()
@o.with_flags()
def serve(
    model: Annotated[
        list[str], Option(metavar="[NAME=]BUNDLE", help="A trained model. Repeat it, with names, for several.")
    ],
    host: Annotated[str, Option("--host", metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option("--port", metavar="PORT", min=1, max=65535, help="The port.")] = 8000,
    keys_file: Annotated[str | None, Option(metavar="FILE", help="Bearer keys, one a line. Or set UNCAP_KEYS.")] = None,
    allow_anyone: Annotated[bool, Option("--allow-anyone", help="Serve beyond loopback without a key.")] = False,
    **options: Unpack[ServeOptions],
) -> None:
    """Serve captions over HTTP, with a web page."""
    uncap.deploy(o.parse_models(model), host=host, port=port, keys_file=keys_file, allow_anyone=allow_anyone, **options)


@app.command()
@o.with_flags(settings=None)
def caption(
    model: Annotated[str | None, Option(metavar="BUNDLE", help="A trained model: run/model, or a hub name.")] = None,
    sentences: Annotated[
        list[str] | None,
        Option(metavar="[STYLE=]FILE", help="Instead of a model: answer with the best of these sentences."),
    ] = None,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[IMAGE]... [KEY=VALUE]...", help="Image files, and settings such as decoding.beams=3."),
    ] = None,
    images: Annotated[str | None, Option(metavar="SRC", help=o.IMAGES_HELP)] = None,
    store: Annotated[str | None, Option("--store", metavar="STORE", help="Caption the images of a store.")] = None,
    **options: Unpack[CaptionCommandOptions],
) -> None:
    """Caption images. Unless they go to files, the captions are printed, each after its image and a tab."""
    files, options["settings"] = o.paths_and_settings(words)
    files, options["use"] = o.files_and_columns(files, list(options["use"] or ()))
    if files and images is not None:
        raise InputError(
            f"both --images and the file {files[0]} were given. If --images is a pattern, put it in quotes."
        )
    from uncap.captioning import each_result
    from uncap.pipelines.formats.captions import keyword_text

    for result in each_result(model, files or images, o.parse_sentences(sentences), store, options):
        if not (options["out"] or options["sidecars"] or options["xmp"] or options["copies"]):
            doubt = "\tlow_confidence" * (result.get("status") == "low_confidence")
            beside = options["vocabulary"] is not None and (model or sentences)
            keywords = f"\t{keyword_text(result.get('keywords'))}" if beside else ""
            column = f"\t{result['column']}" if "column" in result else ""
            print(f"{result['image_id']}{column}\t{result['caption']}{keywords}{doubt}")


@app.command()
@o.with_flags()
def check(
    file: Annotated[str, Argument(metavar="FILE", help="The check.json that the review page saved.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    **options: Unpack[CheckOptions],
) -> None:
    """Say how many of the unread captions are wrong, and which may go out unread."""
    found = uncap.check(file, **options)
    print(json.dumps(found) if as_json else found["summary"])


@app.command()
@o.with_flags()
def find(
    store: Annotated[str, Option("--store", metavar="STORE", help=o.STORE_HELP)],
    query: Annotated[
        str, Argument(metavar="QUERY", help="Words in quotes, in any language; or a picture's file or id.")
    ],
    top: Annotated[int, Option(metavar="N", help="How many images to give.")] = 20,
    html: Annotated[str | None, Option(metavar="FILE", help="Write a page of the pictures.")] = None,
    **options: Unpack[FindOptions],
) -> None:
    """Find pictures by words, or by a picture. Prints their ids, one a line, best first."""
    for result in uncap.find(store, query, top=top, html=html, **options):
        print(result["image_id"])


@app.command()
@o.with_flags()
def retract(
    images: Annotated[str, Option("--images", metavar="SRC", help="The images, or the folder of --copies.")],
    reviewed: Annotated[bool, Option("--reviewed", help="Also take out captions that a person reviewed.")] = False,
    **options: Unpack[SettingsOption],
) -> None:
    """Take what uncap wrote out of XMP files and copies, and nothing else."""
    uncap.retract(images, reviewed=reviewed, **options)


@app.command()
@o.with_flags()
def export(
    model: Annotated[str, Option(metavar="RUN", help="A run, or its model.")],
    out: Annotated[str, Option(metavar="DIR", help="A new or empty folder, or an earlier export.")],
    with_sentences: Annotated[
        bool, Option("--with-sentences", help="Keep the corpus's sentences, word for word, for better captions.")
    ] = False,
) -> None:
    """Copy a model to hand on, without your files' names, corrections, images' embeddings or sentences."""
    print(uncap.export(model, out, with_sentences=with_sentences))


@app.command()
@o.with_flags()
def evaluate(
    captions: Annotated[str, Option(metavar="FILE", help="One caption an image, as from uncap caption.")],
    references: Annotated[str, Option(metavar="FILE", help="What people wrote about the same images.")],
    language: Annotated[str, Option(metavar="CODE", help="The captions' language, such as fr or zh.")] = "en",
    metrics: Annotated[
        list[str] | None, Option("--metric", metavar="NAME", help="Also wmd, graph or spice. Repeat it for several.")
    ] = None,
    instances: Annotated[str | None, Option(metavar="FILE", help="COCO instances, to measure CHAIR.")] = None,
    synonyms: Annotated[
        str | None, Option(metavar="FILE", help="CHAIR's words for each class, instead of ours.")
    ] = None,
    sentences: Annotated[
        str | None, Option(metavar="FILE", help="The corpus, to count captions copied from it.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    html: Annotated[str | None, Option(metavar="FILE", help="Write a page of the best and worst captions.")] = None,
    images: Annotated[str | None, Option(metavar="SRC", help="The pictures for --html.")] = None,
    against: Annotated[
        str | None, Option(metavar="FILE", help="Other captions of the same images, to compare with.")
    ] = None,
    **options: Unpack[EvaluateOptions],
) -> None:
    """Score captions with BLEU, METEOR, ROUGE-L and CIDEr."""
    scores = uncap.evaluate(
        captions,
        references,
        language=language,
        metrics=metrics or (),
        instances=instances,
        synonyms=synonyms,
        sentences=sentences,
        against=against,
        html=html,
        images=images,
        **options,
    )
    print(json.dumps(scores) if as_json else "\n".join(f"{name:<16} {value:.3f}" for name, value in scores.items()))


@app.command()
@o.with_flags(settings=None)
def inspect(
    path: Annotated[str | None, Argument(metavar="[STORE | RUN | BUNDLE]", help="What to describe.")] = None,
    words: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as corpus.min_words=2.")
    ] = None,
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="Say how well this store covers --sentences.")
    ] = None,
    sentences: Annotated[str | None, Option(metavar="FILE", help="Say how these are read.")] = None,
    listed: Annotated[bool, Option("--list", help="Print exactly what a captioner would learn to write.")] = False,
    **options: Unpack[InspectOptions],
) -> None:
    """Describe a store, a run, a model or a file of sentences."""
    paths, options["settings"] = o.paths_and_settings([] if path is None else [path, *(words or [])])
    paths += [] if store is None else [store]
    if len(paths) > 1 or not (paths or sentences):
        raise InputError("name one store, run or bundle, or give --sentences FILE, with or without --store.")
    if sentences is None and (listed or any(options.values())):
        raise InputError("these options and settings say how to read sentences. Add --sentences FILE.")
    if listed and paths:
        raise InputError("--list shows the sentences alone. Leave out the store.")
    from uncap.pipelines.describe import describe, describe_coverage, describe_sentences
    from uncap.pipelines.settings import TRAINING_SECTIONS, gather
    from uncap.pipelines.train.corpora import TextFiles, list_sentences

    if sentences is None:
        print(describe(at(paths[0])))
        return
    sections, config = (*TRAINING_SECTIONS, "limits"), maybe(options["config"])
    chosen = gather("inspect", sections, config, options["settings"], as_settings(options), options["preset"])
    chosen = blocking(chosen, options["block"])
    terms, dictionary = maybe(options["terms"]), maybe(options["dictionary"])
    files = TextFiles(at(sentences), None, terms, dictionary, column=options["column"], split=options["split"])
    if paths:
        print(describe_coverage(at(paths[0]), files, chosen.recipe, chosen.limits))
    elif terms or dictionary:
        raise InputError("--terms and --dictionary say what to look for in images. Add --store STORE.")
    else:
        learned = list_sentences(files, chosen.recipe, chosen.limits)
        print("\n".join(learned) if listed else describe_sentences(at(sentences), learned))


@app.command()
@o.with_flags()
def data(
    name: Annotated[str, Argument(metavar="NAME", help="coco or flickr8k to fetch that, or unpair for your own set.")],
    out: Annotated[str, Option(metavar="DIR", help="Where the split goes.")],
    images: Annotated[str | None, Option(metavar="SRC", help="For unpair: the images.")] = None,
    pairs: Annotated[str | None, Option(metavar="FILE", help="For unpair: their captions.")] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="Fetch the publisher's files from here instead.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Decides which images go to which side.")] = 0,
    **options: Unpack[DataOptions],
) -> None:
    """Split a paired set into images, sentences about other images, and a test set."""
    from uncap.cluster.claims import claimed
    from uncap.pipelines.data import benchmarks as datasets
    from uncap.pipelines.data import unpair
    from uncap.pipelines.formats.records import read_records
    from uncap.pipelines.formats.sources import list_images
    from uncap.pipelines.outputs.places import check_split

    limits, column = limits_of(options), options["column"]
    if name != "unpair":
        if images or pairs or column:
            raise InputError("--images, --pairs and --column are for your own set. Write `uncap data unpair`.")
        datasets.fetch(name, at(out), mirror, seed, limits)
    elif images and pairs and not mirror:
        unpair.check_place(at(out))
        listed, records = list_images(at(images), limits), read_records(at(pairs), limits, column=column)
        check_split(at(out), [at(pairs), *listed.files])
        with claimed(at(out)):
            unpair.unpair(listed.images, records.kept, at(pairs), at(out), seed, limits)
    else:
        raise InputError("unpair takes --images SRC and --pairs FILE, and no --mirror.")
    print(at(out).uri)


@app.command()
@o.with_flags()
def doctor(**options: Unpack[AddressOption]) -> None:
    """Check versions, devices, Java, the cluster and the model cache."""
    from uncap.doctor import examine

    findings = list(examine(options["address"]))
    for finding in findings:
        print(f"{finding.state:<8} {finding.subject:<14} {finding.detail}")
    if any(finding.state == "problem" for finding in findings):
        raise typer.Exit(1)
