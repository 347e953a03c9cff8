"""Run the notebooks that are named, or all, and store their outputs: `make notebooks`."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def run(path):
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # A warning starts with a path on this machine, so it is shown here and not stored.
            for output in [output for output in cell.outputs if output.get("name") == "stderr"]:
                print(f"{path.name}: {output.text}", file=sys.stderr)
                cell.outputs.remove(output)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        run(Path(path))
