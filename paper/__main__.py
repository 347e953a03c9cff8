"""Remake the paper's tables and figures. Run it as `make paper`."""

import argparse
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import joblib

import jaxsparse as js
from paper import figures, published, runs, tables


class Setting(NamedTuple):
    """How many splits each experiment gets. The protocol within a split never changes."""

    real: dict[str, int]
    draws: int  # of each design's true coefficients
    splits_per_draw: int
    splits_per_size: int  # of design (f)
    sizes: tuple[int, ...] = (80, 120, 200, 280, 400, 800, 1200)


_FULL = dict.fromkeys(published.REAL, 1000)
SETTINGS = {
    "quick": Setting(
        dict.fromkeys(_FULL, 4) | {"saheart": 100, "abalone19": 100}, 1, 2, 4, (80, 200, 400)
    ),
    "docs": Setting(_FULL | {"madelon": 500}, 10, 2, 40),
    "full": Setting(_FULL, 50, 20, 1000),
}


class Output:
    """The results folder. Each experiment is kept there as it finishes."""

    def __init__(self, folder, resume):
        self.folder, self.sections, self.studies = folder, {}, {}
        self._memory = joblib.Memory(folder / "runs", verbose=0)
        if not resume:
            self._memory.clear(warn=False)

    def run(self, label, experiment, *arguments):
        print(f"{time.strftime('%X')} {label}", flush=True)
        return self._memory.cache(experiment)(*arguments)

    def draw(self, numbered):
        for number, figure in numbered.items():
            figure.savefig(self.folder / f"figure_{number}.png", dpi=110)

    def write_tables(self):
        sections = dict(sorted(self.sections.items())) | {"The runs": tables.health(self.studies)}
        key = "Cells are mean ± standard deviation, as lasso / RVM, with the paper's in brackets."
        text = "\n\n".join([key, *(f"## {title}\n\n{body}" for title, body in sections.items())])
        (self.folder / "tables.md").write_text(text + "\n", encoding="utf-8")
        print(f"\n{text}\n\nWrote tables.md and the figures in {self.folder}")


def load(name, download):
    try:
        return js.load_dataset(name, download=download)
    except (OSError, ValueError) as error:
        print(f"Skipping {name}: {error}")
        return None


def real_data(output, setting, download):
    sets = {name: data for name in setting.real if (data := load(name, download))}
    studies = {name: output.run(name, runs.real_study, name, setting.real[name]) for name in sets}
    output.studies |= {name: [study] for name, study in studies.items()}
    output.sections["Table 1: the data sets"] = tables.datasets(sets)
    output.sections["Table 4: real data"] = tables.real(studies)
    if sets:
        output.draw(figures.of_real_data(sets, studies))


def designs(output, setting, _download):
    studies = {
        case: output.run(case, runs.design_studies, case, setting.draws, setting.splits_per_draw)
        for case in runs.CASES
    }
    output.studies |= studies
    best = {case: runs.best_error(case, setting.draws) for case in runs.CASES}
    condition = {case: runs.design_irrepresentable(case) for case in runs.CASES}
    output.sections["Table 2: irrepresentable values"] = tables.irrepresentable(condition)
    output.sections["Figure 3: designs (a) to (e)"] = tables.designs(studies, best)
    output.draw(figures.of_designs(studies))


def manufacturing(output, setting, download):
    if not (secom := load("secom", download)):
        return
    data = runs.manufacturing(secom.X)
    curve = output.run(
        "(f)",
        runs.manufacturing_curve,
        jax.device_get(data),
        setting.sizes,
        setting.splits_per_size,
    )
    output.studies |= {f"(f) n = {size}": [curve[size]] for size in curve}
    condition = {size: runs.manufacturing_irrepresentable(data, size) for size in curve}
    output.sections["Table 3: design (f), on secom"] = tables.matches(curve, condition)
    output.draw(figures.of_manufacturing(data.X, curve))


PARTS = {part.__name__: part for part in (real_data, designs, manufacturing)}


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m paper", description=__doc__)
    parser.add_argument(
        "setting", nargs="?", choices=SETTINGS, default="quick", help="default: quick"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--out", type=Path, help="the folder (default: paper/results/SETTING)")
    parser.add_argument(
        "--resume", action="store_true", help="reuse the experiments finished there"
    )
    parser.add_argument("--offline", action="store_true", help="download no data set")
    options = parser.parse_args(arguments)
    output = Output(
        options.out or Path(__file__).parent / "results" / options.setting, options.resume
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", js.ConvergenceWarning)  # the last table counts them
        for part in options.only:
            PARTS[part](output, SETTINGS[options.setting], not options.offline)
    output.write_tables()


if __name__ == "__main__":
    main()
