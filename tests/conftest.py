import os
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

# Compiling is most of the suite's time, and these flags make it six times shorter.
# An empty XLA_FLAGS tests the code that users get.
_QUICK = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    _QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK)

# Users may run with strict promotion, so the library must.
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory, worker_id):
    """The workers of one run compile each program once between them."""
    own = tmp_path_factory.getbasetemp()
    run = own if worker_id == "master" else own.parent
    jax.config.update("jax_compilation_cache_dir", str(run / "compiled"))


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def dataset():
    def load(name):
        path = Path(os.environ.get("JAXSPARSE_DATA", "")) / f"{name}.npz"
        if not path.exists():
            pytest.skip(f"{name}.npz is not in the folder that JAXSPARSE_DATA names")
        with np.load(path) as archive:
            return archive["X"], archive["y"]

    return load
