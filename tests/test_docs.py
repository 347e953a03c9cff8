"""The docs' examples run, their links lead somewhere, and the reference is current."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from docs import make_api

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def commands(page):
    lines = re.findall(r"^jaxsparse ([^>#\n]*)", blocks(page, "sh"), re.MULTILINE)
    return [shlex.split(line) for line in lines]


def write_the_readers_files(folder):
    """The tables that the pages' commands take their reader to have."""
    rng = np.random.default_rng(0)
    names = pd.Index([f"S{i}" for i in range(120)], name="id")
    X = pd.DataFrame(rng.normal(size=(120, 8)), names, list("abcdefgh"))
    y = np.where(2 * X.a + rng.logistic(size=120) > 0, "yes", "no")
    X.assign(outcome=y).to_csv(folder / "data.csv")
    X.to_csv(folder / "new.csv")
    X.assign(outcome=y)[::2].to_csv(folder / "later.csv")
    runs = X.assign(run=range(120), result=np.where(y == "yes", "fail", "pass"))
    runs[:90].to_csv(folder / "process.csv", index=False)
    runs[90:].to_csv(folder / "next.csv", index=False)
    days, status = rng.exponential(300 * np.exp(-X.a)), rng.choice(["dead", "alive"], 120)
    X.assign(days=days, status=status).to_csv(folder / "trial.csv", index=False)
    for name in ("genes.tsv", "new.tsv"):
        X.T.to_csv(folder / name, sep="\t", index_label="gene")
    donors = [f"d{i // 2}" for i in range(120)]
    pd.DataFrame({"disease": y, "donor": donors}, names).to_csv(folder / "samples.csv")


WITH_EXAMPLES = [page for page in PAGES if blocks(page, "python") or commands(page)]


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, data_file):
    # A block marked `py` needs a cluster, or is a file that test_extending.py runs.
    script = blocks(page, "python")
    for name in re.findall(r'load_dataset\("(\w+)"', script):
        data_file(f"{name}.npz")  # rather than download it
    if "gse7390.csv" in script:
        shutil.copy(data_file("raw/gse7390.csv"), tmp_path)
    write_the_readers_files(tmp_path)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for command in commands(page):
        brief = ["--splits", "2", "--repeats", "1"] if command[0] == "compare" else []
        brief += ["--repeats", "1"] * (command[0] == "analyze")
        run = [sys.executable, "-m", "jaxsparse", *command, *brief]
        subprocess.run(run, cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


@pytest.mark.parametrize("page", PAGES[1:], ids=lambda page: page.stem)
def test_the_readme_and_the_site_list_each_page(page):
    assert f"(docs/{page.name})" in PAGES[0].read_text("utf-8")
    assert f" {page.name}\n" in (ROOT / "mkdocs.yml").read_text("utf-8")


def test_the_reference_is_current():
    assert make_api.PAGE.read_text("utf-8") == make_api.reference(), "run `make api`"
