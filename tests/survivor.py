"""A study for the tests to kill: `python -m tests.survivor OUT CHECKPOINT PORT COUNT NUMBER`.

With a COUNT of 0, there is no cluster.
"""

import os
import sys
import time

import jax

import jaxsparse as js
from jaxsparse._runtime.checkpoint import Checkpoint
from tests.problems import make

N_SPLITS = 500
HEARTBEAT = 10
OTHER_STUDIES = {"stability_selection": (), "learning_curve": ([60],)}


def study(**options):
    X, y = make("tall")
    if os.environ.get("PROCESS_WITH_A_GAP") == str(jax.process_index()):
        X[0, 0] = float("nan")
    if (name := os.environ.get("STUDY")) in OTHER_STUDIES:
        return getattr(js, name)(X, y, *OTHER_STUDIES[name])
    with jax.enable_x64(True):
        return js.mccv(X, y, methods="rvm", tol=1e-10, **{"n_splits": N_SPLITS} | options)


if __name__ == "__main__":
    out, checkpoint, *cluster = sys.argv[1:]
    port, count, number = map(int, cluster)
    if count:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            count,
            number,
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=HEARTBEAT,
        )
    # Slow writes leave time to aim.
    write = Checkpoint.write
    Checkpoint.write = lambda *arguments: (write(*arguments), time.sleep(0.05))[0]
    js.save(study(checkpoint=checkpoint), out)
