"""Store glmnet's answers in answers.npz: `python -m tests.glmnet.record [RSCRIPT]`.

RSCRIPT needs the R packages glmnet and jsonlite. The tests themselves need no R.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.glmnet.cases import CASES, FOLDS, RELAXED, arguments

HERE = Path(__file__).parent

if __name__ == "__main__":
    requests = {}
    for case in CASES:
        X, y, lambdas, options = arguments(*case)
        requests["-".join(case)] = {"X": X, "y": y, "lambdas": lambdas, **options}
    for shape, family in RELAXED:
        requests[f"{shape}-{family}-lasso"]["relax"] = True
    requests["tall-gaussian-lasso"]["folds"] = FOLDS
    for family in ("binomial", "gaussian"):
        requests[f"tall-{family}-weights"]["folds"] = FOLDS
    rscript = sys.argv[1] if len(sys.argv) > 1 else "Rscript"
    reply = subprocess.run(
        [rscript, HERE / "record.R"],
        input=json.dumps(requests, default=np.ndarray.tolist),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    answers = json.loads(reply.stdout)
    flat = {f"{case}/{k}": v for case, answer in answers.items() for k, v in answer.items()}
    np.savez_compressed(HERE / "answers.npz", **flat)
