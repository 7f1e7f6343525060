"""`uncap caption`, giving one result at a time, so that the command line need never hold them all."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from uncap.arguments import as_settings, at, blocking, check_options, inputs_of, maybe, model_place, text_of
from uncap.cluster.storage import Location
from uncap.filling import as_keywords, table_of, table_to_fill, targets_of
from uncap.models.core.errors import InputError
from uncap.models.core.options import only
from uncap.models.core.weights import cache_folder
from uncap.models.wording.facts import Fact
from uncap.models.wording.options import ModelOptions
from uncap.models.wording.request import Request
from uncap.options import CaptionCommandOptions, Images, Place, Sentences
from uncap.pipelines.caption.file_facts import split_use, with_file_facts
from uncap.pipelines.caption.keywords import OrderWithKeywords, chooser_for, keyworded
from uncap.pipelines.caption.requests import facts_by_image, request_of
from uncap.pipelines.caption.several import captioned_each
from uncap.pipelines.caption.stage import Captioning, captioned, find_subject
from uncap.pipelines.caption.stored_captions import Order
from uncap.pipelines.formats.captions import Captions, result
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.formats.variants import caption_for, variants_of
from uncap.pipelines.formats.vocabulary import read_vocabulary
from uncap.pipelines.formats.written import Record
from uncap.pipelines.outputs.captions import Destinations, Outputs
from uncap.pipelines.outputs.origins import Origins, ids_of
from uncap.pipelines.outputs.release import Release
from uncap.pipelines.outputs.sidecars import Author
from uncap.pipelines.pages.pictures import Pictures
from uncap.pipelines.pages.review import Background, review
from uncap.pipelines.settings import Settings, gather
from uncap.pipelines.stored.store import Store
from uncap.pipelines.train.corpora import TextFiles, read_corpus

_UNTRAINED = ("corpus", "matching", "decoding", "reranking", "encoder", "limits", "cluster")

Results = Iterator[dict[str, Any]]


def _results(captions: Captions, facts: Mapping[str, Sequence[Fact]] | None) -> Results:
    """One for each image; or where the rows of one differ in a fact, one for each set of facts, which it then names."""
    for name, caption in captions:
        variants = variants_of((facts or {}).get(name, ()))
        if not variants:
            yield result(name, caption) | {"confidence": caption.confidence}
        for key, own in variants.items():
            one, values = caption_for(caption, key), {fact.column.name: fact.value for fact in own}
            yield result(name, one) | {"confidence": one.confidence, "facts": values}


class _Command:
    """One `uncap caption`. `source` is the model, or without one the settings."""

    def __init__(self, model: Place | None, sentences: Sentences | None, options: CaptionCommandOptions) -> None:
        self.model, self.sentences, self.options = model, sentences, options
        self.source: Captioning | Settings
        precision, block, named = options["precision"], options["block"], as_settings(options)
        check_options(precision, beams=options["beams"], max_words=options["max_words"])
        ways = [given is not None for given in (model, sentences, options["vocabulary"])]
        if all(ways[:2]) or not any(ways):
            raise InputError(
                "say what to caption with in one way: --model BUNDLE, or --sentences FILE for no training. "
                "For keywords alone, give --vocabulary FILE."
            )
        if model is None:
            chosen = gather("captioning", _UNTRAINED, None, options["settings"], named | {"method": "retrieval"})
            self.source = blocking(chosen, block)
            recipe, self.decoding = self.source.recipe, self.source.recipe.decoding
        else:
            given = {key: value for key, value in named.items() if value is not None} | dict(options["settings"] or {})
            self.source = Captioning.of(model_place(model), given, precision, maybe(block))
            recipe, self.decoding = self.source.bundle.recipe, self.source.decoding
        self.limits, self.cluster = self.source.limits, self.source.cluster.at(options["address"])
        self.language = self.decoding.translate or recipe.corpus.language
        self.request = request_of(self.decoding, only(ModelOptions, options), self.limits)
        files = (options["facts"], options["neutral_words"], options["vocabulary"], options["check"])
        self.inputs = inputs_of(options, sentences, *(one for one in files if isinstance(one, str | os.PathLike)))
        self.vocabulary = None if (file := maybe(options["vocabulary"])) is None else read_vocabulary(file, self.limits)
        self.bundle = self.source.bundle if isinstance(self.source, Captioning) else None
        check, max_error = maybe(options["check"]), options["max_error"]
        self.release = Release.of(options["only"], check, max_error, self.bundle, self.limits)

    def _background(self, shown: Listing | Store, facts: Mapping[str, Sequence[Fact]] | None) -> Background:
        return Background(self.bundle, facts or {}, table_of(shown, self.options), self.language)

    def _facts(self, shown: Listing | Store) -> Mapping[str, tuple[Fact, ...]] | None:
        """With --into or --add, --facts may only name the table to fill."""
        options = self.options
        table = shown.source if isinstance(shown, Listing) and shown.from_table else None
        columns, fields = split_use(options["use"], has_table=options["facts"] is not None or table is not None)
        facts = None
        is_filled = (options["into"] or options["add"]) and not table and table_of(shown, options)
        if columns or (options["facts"] is not None and not is_filled):
            facts = facts_by_image(list(ids_of(shown)), {"facts": options["facts"], "use": columns}, table, self.limits)
        return with_file_facts(facts, shown, fields, self.language, self.limits) if fields else facts

    def _captioning(self, subject: Listing | Location, requests: Sequence[Request]) -> Captioning | None:
        """None for keywords alone."""
        if not isinstance(captioning := self.source, Captioning):
            if self.sentences is None:
                return None
            files = TextFiles(text_of(self.sentences), column=self.options["column"], split=self.options["split"])
            text = read_corpus(files, captioning.recipe, self.limits)
            captioning = Captioning.untrained(text, captioning, subject, self.options["precision"], self.cluster)
        for request in requests:
            captioning.bundle.check(request)
        return captioning

    def _captioned(
        self, captioning: Captioning | None, order: Order, subject: Listing | Location, out: Location | None
    ) -> AbstractContextManager[Captions]:
        if captioning and self.vocabulary is None:
            return captioned(captioning, order, subject, out, self.cluster)
        source, precision = captioning or self.source, self.options["precision"]
        return keyworded(self.vocabulary or (), source, order, subject, out, self.cluster, precision)

    @contextmanager
    def _captioned_each(
        self, orders: Sequence[Order], subject: Listing | Location, out: Location | None
    ) -> Iterator[list[Captions]]:
        """An order for keywords takes them from the vocabulary, if there is one."""
        captioning = self._captioning(subject, [order.request for order in orders])
        if self.vocabulary is None and captioning:
            with captioned_each(captioning, orders, subject, out, self.cluster) as each:
                yield each
            return
        keywords = [order.request.options["tags"] or not captioning for order in orders]
        if not any(keywords):
            raise InputError("--vocabulary is for a column of keywords. Add --into Tags, or --into COLUMN:tags.")
        if all(keywords):
            whole = replace(orders[0], done=frozenset(orders[0].done).intersection(*(order.done for order in orders)))
            with self._captioned(captioning, whole, subject, out) as captions:
                yield [[(name, as_keywords(one)) for name, one in captions if name not in o.done] for o in orders]
            return
        if not captioning or "encoder" not in captioning.vision:
            raise InputError("this model has no encoder for --vocabulary. Fill the keywords in a command of their own.")
        chooser = chooser_for(self.vocabulary or (), captioning.vision["encoder"], captioning.precision, self.cluster)
        orders = [
            OrderWithKeywords(**vars(o), chooser=chooser) if k else o for o, k in zip(orders, keywords, strict=True)
        ]
        with captioned_each(captioning, orders, subject, out, self.cluster) as each:
            yield [[(name, as_keywords(one)) for name, one in captions] for captions in each]

    def caption(self, subject: Listing | Location, shown: Listing | Store) -> Results:
        options = self.options
        flags = (options["sidecars"], options["xmp"], options["overwrite"], options["only_new"])
        self.release.require([self.request])
        author = Author.of(self.model, self.bundle, self.sentences is not None, options["vocabulary"], options["tags"])
        to = Destinations(maybe(options["out"]), maybe(options["html"]), *flags, maybe(options["copies"]), author)
        to = replace(to, release=self.release, background=self._background(shown, None))
        outputs, facts = Outputs(shown, to, self.limits, self.inputs), self._facts(shown)
        with outputs.opened(facts) as done, self.cluster:
            captioning = self._captioning(subject, [self.request])
            order = Order(self.request, facts or {}, done, detailed=to.html is not None)
            with self._captioned(captioning, order, subject, to.out) as captions:
                released = outputs.write(captions, self.request, self.language)
                yield from _results(released, facts)

    def fill(self, subject: Listing | Location, shown: Listing | Store) -> Results:
        """The review page is about the first column."""
        facts, page = self._facts(shown), maybe(self.options["html"])
        table = table_to_fill(shown, facts or {}, self.options, self.limits, self.inputs)
        targets = targets_of(table, self.options, self.decoding, self.limits)
        self.release.require([target.request for target in targets])
        origins, ids = Origins(shown, facts, self.limits), frozenset(ids_of(shown))
        with Record.of(table.out).claimed(table.out) if table else nullcontext(), self.cluster:
            wanted = table.plan(targets, origins) if table else [set(ids)] * len(targets)
            orders = [
                Order(target.request, facts or {}, ids - due, detailed=page is not None and target is targets[0])
                for target, due in zip(targets, wanted, strict=True)
            ]
            with self._captioned_each(orders, subject, table.out if table else None) as written:
                each = [self.release(some, one.request, facts) for one, some in zip(targets, written, strict=True)]
                if table:
                    table.write(targets, each, origins)
                if page:
                    background = self._background(shown, facts)
                    page.write(review(written[0], Pictures(shown, self.limits), targets[0].request, background))
                for target, captions in zip(targets, each, strict=True):
                    yield from (one | {"column": target.column} for one in _results(captions, facts))


def each_result(
    model: Place | None,
    images: Images | None,
    sentences: Sentences | None,
    store: Place | None,
    options: CaptionCommandOptions,
) -> Results:
    """The outputs are written before the first one is given."""
    command, out = _Command(model, sentences, options), maybe(options["out"])
    # Beside the output, since every node can reach that.
    scratch = (out.parent if out else Location.of(cache_folder())) / f".images-{uuid.uuid4().hex}"
    try:
        given = at(images).address if isinstance(images, str | os.PathLike) else images
        subject = find_subject(given, maybe(store), scratch, command.limits)
        shown = subject if isinstance(subject, Listing) else Store.open(subject)
        yield from (command.fill if options["into"] or options["add"] else command.caption)(subject, shown)
    finally:
        scratch.delete()
