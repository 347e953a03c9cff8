"""Each notebook runs from top to bottom, and shows what it says that it shows."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
CLAIMS = {
    "embedding": """
for baseline in ("lasso on the inputs", "untrained network"):
    assert network["trained network"]["log loss"] < 0.8 * network[baseline]["log loss"]
assert accuracy[:2, -1].min() > 0.7 > accuracy[2].max() and probes.converged.all()
assert explained.min() > 0.7
assert robust["Huber"]["test error"] < robust["least squares"]["test error"] / 10
assert min(tuned.group_factors[1::2]) > 2 * max(tuned.group_factors[::2])
assert penalties["tuned penalty"]["log loss"] < penalties["cross-validated lasso"]["log loss"]
""",
    "tour": """
strongest = np.argmax(true_coef)
assert cv.best_1se.coef[strongest] > 0 and rvm.coef[strongest] > 0
assert all(study[method].selection_frequency[strongest] == 1 for method in study)
""",
    "paper": """
for method in curve.methods:
    few, many = curve.scores(method, "support_sensitivity").mean(axis=1)
    assert few < many
assert study["lasso"].coef.mean(axis=0) @ data.coef < data.coef @ data.coef
""",
    "devices": """
assert [len(study.train) for study in measured["CPU"]] == N_SPLITS
assert all(study["rvm"].converged.all() for studies in measured.values() for study in studies)
""",
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_outputs_are_stored(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    counts = [cell.execution_count for cell in cells]
    assert counts == list(range(1, len(cells) + 1)), "run `make notebooks`"
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for output in outputs:
        assert output.output_type != "error"
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"(^|\s)/\w+/|site-packages", text), "a path on someone's machine"


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path):
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))
    NotebookClient(notebook, timeout=600).execute()
