"""Store skglm's objectives and fastrvm's evidence: `python -m tests.record_peers`.

It needs the peers of `benchmarks/install_peers.sh`. The tests themselves do not.
"""

import json
from pathlib import Path

import numpy as np

from tests.certificates import concave_objective
from tests.problems import SHAPES, make, standardise

ANSWERS = Path(__file__).with_name("peers.json")
SEEDS = range(8)


def problem(shape, seed):
    """Standardised columns, a centred outcome, and the lambdas of a path."""
    X, y = make(shape, "gaussian", seed)
    Z, y = standardise(X), y - y.mean()
    return Z, y, np.abs(y @ Z).max() / len(y) * np.geomspace(1, 0.05, 30)


if __name__ == "__main__":
    from benchmarks import peers

    answers = {}
    for shape in SHAPES:
        for seed in SEEDS:
            Z, y, lambdas = problem(shape, seed)
            reply = peers.run("fastrvm", Z, y, budget=1e-9, family="gaussian")
            # fastrvm leaves out the normal density's constant.
            evidence = reply["log_evidence"] - len(y) * np.log(2 * np.pi) / 2
            answers.setdefault(f"rvm/{shape}", []).append(evidence)
            for penalty in ("scad", "mcp"):
                reply = peers.run("skglm", Z, y, budget=1e-9, lambdas=lambdas, penalty=penalty)
                path = map(np.array, (reply["intercept"], reply["coef"]))
                objective = concave_objective(penalty, Z, y, lambdas, *path)
                answers.setdefault(f"{penalty}/{shape}", []).append(objective.round(9).tolist())
    ANSWERS.write_text(json.dumps(answers) + "\n")
