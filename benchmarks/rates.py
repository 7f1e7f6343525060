"""Sweeps the learning rate of some rows of a quality table with `uncap tune`. Every row gets the same draws."""

import csv
from pathlib import Path

import yaml

import uncap
from quality import rows_of
from sets import parser_with_sets, read_sets
from uncap.cluster.storage import Location
from uncap.pipelines.stored.bundles import read_bundle

_RATE = "training.learning_rate"


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("table")
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--tables", type=Path, default=Path(__file__).with_name("tables.yaml"))
    arguments = parser.parse_args()
    table = yaml.safe_load(arguments.tables.read_text())["tables"][arguments.table]
    folder = arguments.work / "rates" / arguments.table
    folder.mkdir(parents=True, exist_ok=True)
    (space := folder / "space.yaml").write_text(yaml.safe_dump({_RATE: table["rates"]}))
    sweep = {"seed": 1, "sweep.sampler": "random", "sweep.from_default": False, "sweep.early_stopping": False}
    for name, (row, *_) in rows_of(table, read_sets(arguments), None, None).items():
        row.data.require("detector")
        settings, out = {key: value for key, value in row.settings.items() if key != _RATE}, folder / name
        store, sentences = row.data.place("images", "detector"), row.data.path("sentences")
        uncap.sweep(store, sentences, out, trials=arguments.trials, space=space, guess=True, settings=settings | sweep)
        trials = csv.DictReader((out / "trials.csv").read_text().splitlines())
        for trial in sorted(trials, key=lambda trial: float(trial[_RATE])):
            bundle = read_bundle(Location.of(out / "trials" / trial["trial"] / "model"))
            loss = bundle.facts["last_epoch"]["held_out_loss"]
            figures = f"held-out loss {loss:.3f}, objective {float(trial['objective']):.3f}"
            print(f"{name}, {float(trial[_RATE]):.4f}: {figures}", flush=True)


if __name__ == "__main__":
    main()
