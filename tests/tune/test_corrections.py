"""Sweeps that are judged on reviewed pictures, up to where Ray would start."""

import csv
import json
from dataclasses import replace

import pytest
import torch
import yaml

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.drafting.corrections import Corrections, Reviewed
from uncap.models.methods import CAPTION_TIME, make_recipe
from uncap.pipelines.formats.corrections import Correction
from uncap.pipelines.settings import TRAINING_SECTIONS, gather
from uncap.pipelines.stored.corrections import History
from uncap.pipelines.stored.runs import Run
from uncap.pipelines.train.corpora import TextFiles
from uncap.tune import folds
from uncap.tune.folds import folds_of
from uncap.tune.objective import Judge
from uncap.tune.spaces import default_point, make_space
from uncap.tune.sweep import Sweep
from uncap.tune.trial import Trial
from world import FORMS, SCENES, SMALL, embedding_of

TYPED = {f"{n:04}.jpg": FORMS[1].format(*scene) for n, scene in enumerate(SCENES) if n % 5 == 0}


def planned(world, folder, typed=TYPED, store=None, references=None, guess=False, **settings):
    file = typed
    if isinstance(typed, dict):
        (file := folder / "reviewed.json").write_text(json.dumps(typed))
    chosen = gather("tune", (*TRAINING_SECTIONS, "encoder"), None, SMALL | settings, {})
    inputs = (store or world.embedded).location, TextFiles(Location.of(world.sentences)), chosen
    return Sweep.of(Location.of(folder / "sweep"), *inputs, None, references, file and Location.of(file), guess)


def corrections_of(count):
    embeddings = torch.stack([embedding_of(scene, n) for n, scene in enumerate(SCENES[:: len(SCENES) // count])])[
        :count
    ]
    captions = [Reviewed(f"{n}.jpg", f"mark {n}", f"caption {n}") for n in range(count)]
    return Corrections(captions, embeddings.half(), embeddings.float().mean(dim=0))


def with_copies(corrections):
    """Picture 0 under another name, picture 1 saved again, and picture 2 in another style."""
    more = [Reviewed("a", "mark 0", "a"), Reviewed("b", "other", "b"), Reviewed("2.jpg", "mark 2", "c", 1)]
    again = corrections.embeddings[:3] * torch.tensor([[0], [1.001], [1]]).half()
    return Corrections([*corrections.captions, *more], torch.cat([corrections.embeddings, again]), corrections.centre)


def test_each_picture_is_judged_once_in_each_style_by_a_model_that_has_all_but_its_fold():
    corrections = with_copies(corrections_of(20))
    found = folds_of(corrections, ())
    assert sorted(rows for fold in found for rows in fold.judged) == [
        [0, 20],
        [1, 21],
        *([n] for n in range(2, 20)),
        [22],
    ]
    for fold in found:
        judged = {corrections.captions[row] for rows in fold.judged for row in rows}
        assert set(fold.taught.captions) == set(corrections.captions) - judged
        rows = [corrections.captions.index(one) for one in fold.taught.captions]
        assert fold.taught.embeddings.equal(corrections.embeddings[rows])
        assert any(2 in rows for rows in fold.judged) == any(22 in rows for rows in fold.judged)


def test_a_picture_that_may_not_judge_still_teaches_and_its_copy_does_not_judge_either():
    corrections = with_copies(corrections_of(20))
    for fold in folds_of(corrections, {1}):
        assert not any({1, 21} & set(rows) for rows in fold.judged) and corrections.captions[1] in fold.taught.captions


def test_of_very_many_pictures_only_some_folds_are_judged(monkeypatch):
    monkeypatch.setattr(folds, "MOST_JUDGED", 6)
    assert [(len(f.judged), len(f.taught.captions)) for f in folds_of(corrections_of(20), ())] == [(4, 16), (2, 18)]


@pytest.mark.parametrize("kind", ["matched", "matched/terms"])
@pytest.mark.parametrize("guess", [False, True])
def test_the_judge_is_never_given_a_pictures_own_correction(kind, guess, trained, world, tmp_path):
    """Each has a word that no other has."""
    own = {name: f"Word{'abcdefghijklmnopqrstuvwxyzäöüß'[n]}" for n, name in enumerate(TYPED)}
    store, more = (world.store, {"matching.by": "terms"}) if "terms" in kind else (None, {})
    review = planned(world, tmp_path, {name: f"{TYPED[name]} {own[name]}" for name in TYPED}, store, **more).review
    judge = replace(review.judge(trained(kind), world.prepare(kind)[1]), guess=guess)
    texts = judge.captions(trained(kind))
    assert len(texts) == len(TYPED) and judge(texts) > 2 * judge(texts[1:] + texts[:1]) > 0
    assert not any(typed.split()[-1] in text for text, [typed] in zip(texts, judge.texts, strict=True))


def test_it_judges_supported_captions_unless_it_is_to_guess(trained):
    """The pictures show nothing that the sentences speak of."""
    images = [{"encoder": embedding_of([f"strange{n}"], n)} for n in range(3)]
    judge = Judge.with_references(images, [["a black dog"], ["a white cat"], ["a hat"]])
    assert judge.scores(judge.captions(trained("matched"))) == [0, 0, 0]
    assert all(replace(judge, guess=True).captions(trained("matched")))


def test_a_correction_is_judged_in_its_own_style(world):
    corrections = corrections_of(10)
    corrections = replace(corrections, captions=[c._replace(style=n % 2) for n, c in enumerate(corrections.captions)])
    images = {row: {"encoder": embedding} for row, embedding in enumerate(corrections.embeddings)}
    judge = Judge.cross_validated(corrections, images, list(world.styles))
    untaught = replace(judge, guess=True, folds=[(None, styles) for _, styles in judge.folds])
    texts = untaught.captions(world.train("retrieval", sentences=world.styles))
    numbers = [int(text.split()[-1]) for [text] in judge.texts]
    assert [text.startswith("Wow") for text in texts] == [number % 2 == 1 for number in numbers]


def test_pictures_whose_captions_the_trials_train_on_cannot_judge(world, trained, tmp_path):
    review = planned(world, tmp_path).review

    def judged(paired):
        (tmp_path / "p.txt").write_text("".join(f"{name}#0\t{TYPED[name]}\n" for name in list(TYPED)[:paired]))
        prepared = world.prepare("matched", sentences=world.sentences, pairs=tmp_path / "p.txt")[1]
        return len(review.judge(trained("matched"), prepared).images)

    assert judged(4) == len(TYPED) - 4
    with pytest.raises(InputError, match=r"reviewed\.json has 19 pictures.*--pairs"):
        judged(len(TYPED) - 19)


def test_trials_that_share_a_captioner_train_nothing_and_the_default_says_that_it_is(world, trained, tmp_path):
    (recipe, prepared), model, reports = world.prepare("matched"), trained("matched"), []
    judge = planned(world, tmp_path).review.judge(model, prepared)
    trial = Trial(Location.of(tmp_path), recipe, prepared, judge, None, True, 1, (1, 2, 4), model)
    trial(0, default_point(make_space(None, recipe, (), reviewed=True), recipe), reports.append)
    trial(1, {"decoding.max_words": 4}, reports.append)
    assert [(report["quarter"], report["default"]) for report in reports] == [(4, True), (4, False)]
    assert reports[0]["scores"] == judge.scores(judge.captions(model))
    assert reports[1]["objective"] < reports[0]["objective"] / 2


@pytest.mark.parametrize("method", ["matched", "retrieval"])
def test_the_usual_space_for_corrections_needs_no_training_and_holds_the_recipes_own_values(method):
    recipe = make_recipe({"method": method, "reranking.hub_weight": 5})
    space = make_space(None, recipe, (), reviewed=True)
    assert all(key.startswith(CAPTION_TIME) for key in space) and default_point(space, recipe).keys() == space.keys()


def test_of_a_pictures_captions_the_last_counts_and_one_without_a_caption_does_not_judge(world, trained, tmp_path):
    rows = [(name, text, "") for name, text in [("0000.jpg", "An older one."), *TYPED.items()]]
    rows += [("0001.jpg", "", "no_caption"), ("0005.jpg", "", "withdrawn")]
    with (file := tmp_path / "page.csv").open("w", newline="") as opened:
        header = ["image_id", "caption", "review", "source", "fingerprint", "style"]
        csv.writer(opened).writerows([header, *((*row, "", "", "") for row in rows)])
    judge = planned(world, tmp_path, file).review.judge(trained("matched"), world.prepare("matched")[1])
    assert sorted(judge.texts) == sorted([text] for name, text in TYPED.items() if name != "0005.jpg")


def test_words_are_right_if_a_reference_has_them():
    judge = Judge.with_references([{}, {}], [["A black dog.", "A big hound."], ["A cat."]])
    assert judge.words(["A big black cat on the dog.", ""], "en") == (1.5, 0.5)


def test_a_run_stands_for_its_corrections_without_those_that_were_withdrawn(world, tmp_path):
    given = planned(world, tmp_path).review.given
    history = History(Run(Location.of(tmp_path / "run")).corrections_history, [])
    history.add([*given, Correction("gone.jpg", "A dog.", "", "gone")], "test")
    history.add([Correction("gone.jpg", "", "", "gone", withdrawn=True)], "test")
    assert planned(world, tmp_path, tmp_path / "run").review.digest == planned(world, tmp_path).review.digest


def test_what_cannot_judge_is_refused_before_any_work(world, tmp_path):
    with pytest.raises(InputError, match=r"reviewed\.json has 19 pictures"):
        planned(world, tmp_path, dict(list(TYPED.items())[:19]))
    with pytest.raises(InputError, match=r"cannot be found, such as lost\.jpg"):
        planned(world, tmp_path, TYPED | {"lost.jpg": "A dog."})
    with pytest.raises(InputError, match="--references and --corrections"):
        planned(world, tmp_path, references=Location.of(world.pairs))
    assert not (tmp_path / "sweep").exists()


def test_a_sweep_goes_on_only_with_the_judge_that_it_began_with(world, tmp_path):
    manifest = planned(world, tmp_path)._manifest()
    (file := Location.of(tmp_path / "sweep" / "sweep.yaml")).write(yaml.safe_dump(manifest).encode())
    assert planned(world, tmp_path, dict(reversed(TYPED.items()))).older
    for changes, said in [
        ({"typed": TYPED | {"0000.jpg": "A cat."}}, "differs in its corrections"),
        ({"typed": None}, "differs in its objective"),
        ({"guess": True}, "judged without --guess"),
    ]:
        with pytest.raises(InputError, match=said):
            planned(world, tmp_path, **changes)
    released = {key: value for key, value in manifest.items() if key not in ("guess", "corrections")}
    file.write(yaml.safe_dump(released | {"objective": "pair-free"}).encode())
    assert planned(world, tmp_path, None).guess
