"""The notebook runs from top to bottom, and shows what it says that it shows."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

CLAIMS = """
for baseline in ("lasso on the inputs", "untrained network"):
    assert network["trained network"]["log loss"] < 0.8 * network[baseline]["log loss"]
assert min(tuned.group_factors[1::2]) > 2 * max(tuned.group_factors[::2])
assert penalties["tuned penalty"]["log loss"] < penalties["cross-validated lasso"]["log loss"]
"""


def test_embedding():
    notebook = nbformat.read(Path(__file__).parents[1] / "notebooks" / "embedding.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS))
    NotebookClient(notebook, timeout=600).execute()
