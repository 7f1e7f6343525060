"""A run's report, without the run's folder or Ray."""

import json
import re

from uncap.pipelines.train.report import report


def report_on(world, kind, settings=None, **files):
    recipe, prepared = world.prepare(kind, settings, **files)
    bundle, examples = world.train(kind, settings, **files), prepared.examples(recipe) if recipe.trains else None
    return report("run", bundle, [bundle.facts["last_epoch"]] if examples else [], prepared, examples).decode()


def data_of(review_page):
    return json.loads(re.search('<script id="data" [^>]*>(.*?)</script>', review_page.read_text())[1])


def entries_of(review_page):
    return data_of(review_page)["entries"]
