"""What `uncap inspect` says of a store, a run, a bundle, and a corpus alone or against a store."""

from collections.abc import Mapping, Sequence

from uncap.cluster.storage import Location
from uncap.models.card import describe as describe_bundle
from uncap.models.core.errors import InputError
from uncap.models.methods import Recipe, make_recipe
from uncap.models.text.words import split
from uncap.models.vision_models import kind_of
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.progress import count, measures
from uncap.pipelines.stored import runs, store
from uncap.pipelines.stored.bundles import read_bundle
from uncap.pipelines.stored.corrections import History
from uncap.pipelines.stored.migrations import stored_recipe
from uncap.pipelines.stored.parts import Parts, open_parts, part_in
from uncap.pipelines.stored.runs import Run
from uncap.pipelines.stored.store import Store
from uncap.pipelines.train.corpora import TextFiles, read_corpus
from uncap.pipelines.train.ground import ground
from uncap.pipelines.train.prepare import Prepared, TrainingImages, embed
from uncap.pipelines.train.worst_matches import find_gaps

_LISTED, _EXAMPLES = 20, 8


def _section(title: str, rows: Mapping[str, object]) -> str:
    width = max(map(len, rows), default=0)
    return "\n".join([title, *(f"  {name:<{width}}  {value}" for name, value in rows.items())])


def describe(location: Location) -> str:
    if not location.exists():
        raise InputError(f"{location} does not exist. Check the path.")
    if location.is_folder():
        if (location / store.MANIFEST).exists():
            return "\n\n".join(map(_store, open_parts(location)))
        if (location / runs.MANIFEST).exists():
            return _section(f"Model bundle {location}", describe_bundle(read_bundle(location)))
        if (location / runs.CONFIG).exists() or (Run(location).store / store.MANIFEST).exists():
            return _run(Run(location))
    raise InputError(f"{location} is not a store, a run or a model bundle. Name a folder that uncap wrote.")


def _store(held: Store) -> str:
    if damaged := held.damaged():
        raise InputError(
            f"{count(len(damaged), 'shard')} of {held.location} cannot be read whole, such as {damaged[0]}: it is "
            "missing or damaged. Run the command that made the store again, which redoes only what they held."
        )
    kind = kind_of(held.model)
    size = sum(info.size for info in (held.location / store.SHARDS).children().values())
    rows = {
        "Images": f"{len(held):,}",
        "Unreadable": f"{len(held.ledger):,}",
        kind.role.capitalize(): f"{held.model}, {kind.track}",
        f"{kind.role.capitalize()} weights": held.model.weights,
        "Shards": f"{len(held.shards):,}, {size / 2**20:,.1f} MB",
    }
    parts = [_section(f"Region store {held.location}", rows)]
    if held.ledger:
        reasons = {name: held.ledger[name].reason for name in sorted(held.ledger)[:_LISTED]}
        parts.append(_section(f"Unreadable images, all listed in {held.location / store.LEDGER}", reasons))
    return "\n\n".join(parts)


def _run(run: Run) -> str:
    config, history = run.config(), run.history()
    rows = {"State": "finished" if run.finished() else "unfinished; its command continues it"}
    if config:
        settings, inputs = config["settings"], config["inputs"]
        rows |= {
            "Method": f"{settings['method']}, seed {settings['seed']}",
            "Images": f"{images['count']:,} from {images['source']}" if (images := inputs.get("images")) else "none",
            "Sentences": f"{inputs['sentences']['count']:,} from {inputs['sentences']['source']}",
        }
        if (recipe := stored_recipe(settings)).trains:
            rows["Epochs"] = f"{len(history)} of {recipe.training.all_epochs}"
    if given := History.read(run.corrections_history).given():
        withdrawn = sum(one.withdrawn for one in given)
        rows["Corrections"] = (
            f"{len(given) - withdrawn:,} given and {withdrawn:,} withdrawn, in {run.corrections_history}"
        )
    parts = [_section(f"Run {run.location}", rows)]
    if history:
        parts.append(_section("Training", {f"Epoch {row['epoch']}": measures(row) for row in history[-_LISTED:]}))
    parts += [describe(run.model)] if run.finished() else []
    parts += [describe(run.store)] if (run.store / store.MANIFEST).exists() else []
    return "\n\n".join(parts)


def describe_sentences(file: object, sentences: Sequence[str]) -> str:
    words = list(map(split, sentences))
    lengths = sorted(map(len, words))
    rows = {
        "Sentences": f"{len(sentences):,}, {len(set(sentences)):,} of them different",
        "Words in one": f"{lengths[len(lengths) // 2]} usually, from {lengths[0]} to {lengths[-1]}",
        "Different words": f"{len(set().union(*words)):,}",
    }
    examples = [f"  {sentence}" for sentence in sentences[:: len(sentences) // _EXAMPLES + 1]]
    title = "Some that a captioner would learn to write; --list prints them all"
    return "\n".join([_section(f"Corpus {file}", rows), "", title, *examples])


def _describe_gaps(held: Store, files: TextFiles, recipe: Recipe, limits: Limits) -> str:
    images = TrainingImages.of(Parts.of(held.location, held))
    text = read_corpus(files, make_recipe({"corpus": recipe.corpus.model_dump()}), limits)
    gaps = find_gaps(Prepared(text, images, None, embed(images, text, recipe.matching, None)), _LISTED)
    if gaps is None:
        raise InputError(f"{held.location} holds no images. Extract some into it.")
    lists = {
        "The images that the sentences fit least": gaps.images,
        "The sentences that fit them least": gaps.sentences,
    }
    sections = ["\n  ".join([title, *rows]) for title, rows in lists.items()]
    return "\n\n".join([f"Some sentence fits {1 - gaps.unmatched:.0%} of the images.", *sections])


def describe_coverage(location: Location, files: TextFiles, recipe: Recipe, limits: Limits) -> str:
    """By terms if the store has regions, and otherwise by embeddings."""
    if (held := part_in(parts := open_parts(location), "detector")) is None:
        return _describe_gaps(parts[0], files, recipe, limits)
    recipe = recipe.with_settings({"matching.by": "terms"})
    coverage = ground(held, held.ids, read_corpus(files, recipe, limits), recipe.build_pairing().term_kinds).coverage
    found = {name: f"{sentences:>7,} sentences  {images:>7,} images" for name, sentences, images in coverage.found}
    missing = {name: f"{sentences:>7,} sentences" for name, sentences in coverage.missing}
    lists = {
        "The most frequent terms that the images hold": found,
        "The most frequent terms that they lack": missing,
    }
    sections = [_section(title, dict(list(rows.items())[:_LISTED])) for title, rows in lists.items() if rows]
    return "\n\n".join([coverage.summary(), *sections])
