import gc
import os
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from jaxsparse._datasets.files import read_npz
from jaxsparse._inputs.cache import MOST_BYTES, trim
from tests import accelerator  # noqa: F401

# Compiling is most of the suite's time, and these flags make it six times shorter.
# An empty XLA_FLAGS tests the code that users get.
_QUICK = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    _QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK)

gc.set_threshold(100_000, 20, 100)  # tracing makes many objects that live long

# Users may run with strict promotion, so the library must.
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(request, tmp_path_factory):
    """Workers and later runs compile each program once between them, until `--cache-clear`."""
    cache = getattr(request.config, "cache", None)  # which `-p no:cacheprovider` turns off
    kept = cache.mkdir("compiled") if cache else tmp_path_factory.getbasetemp()
    trim(kept, MOST_BYTES)
    # Through the environment, subprocesses and notebooks share them too.
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(kept))
    jax.config.update("jax_compilation_cache_dir", folder)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"  # most programs are small
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    seen = []

    def listen(event, _seconds, **_):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session")
def data_file():
    def find(name):
        path = Path(os.environ.get("JAXSPARSE_DATA", "")) / name
        if not path.exists():
            pytest.skip(f"{name} is not in the folder that JAXSPARSE_DATA names")
        return path

    return find


@pytest.fixture(scope="session")
def dataset(data_file):
    return lambda name: tuple(read_npz(data_file(f"{name}.npz")))


@pytest.fixture(autouse=True)
def no_figure_is_left():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def few_enough_programs():
    """The tests' own `jit`s take memory mappings, and Linux allows a process 65,530 by default."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()
