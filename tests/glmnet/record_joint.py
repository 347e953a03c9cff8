"""Store R's multinomial and Cox fits in joint.npz: `python -m tests.glmnet.record_joint [RSCRIPT]`.

They are glmnet's, and those of the package survival. The file also holds two of that package's data
sets: the Veterans' Administration lung cancer trial (Kalbfleisch and Prentice, 1980), and the
Stanford heart transplants (Crowley and Hu, 1977).
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, load_iris

HERE = Path(__file__).parent
CLASSES = {"iris": load_iris, "digits": load_digits}


def recorded(case):
    with np.load(HERE / "joint.npz") as file:
        return {name.split("/")[1]: file[name] for name in file if name.startswith(f"{case}/")}


if __name__ == "__main__":
    sets = {
        name: dict(zip("Xy", load(return_X_y=True), strict=True)) for name, load in CLASSES.items()
    }
    reply = subprocess.run(
        [sys.argv[1] if len(sys.argv) > 1 else "Rscript", HERE / "record_joint.R"],
        input=json.dumps(sets, default=np.ndarray.tolist),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    answers = json.loads(reply.stdout)
    flat = {f"{case}/{k}": v for case, answer in answers.items() for k, v in answer.items()}
    np.savez_compressed(HERE / "joint.npz", **flat)
