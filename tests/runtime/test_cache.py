"""The command line's cache of compiled programs."""

import os
import subprocess
import sys

from jaxsparse.cli import cache

# A command whose program compiles at once, and which says whether it came from the cache.
COMMAND = """
import sys, jax, platformdirs, pathlib
from jaxsparse import cli
from jaxsparse.cli import fit
platformdirs.user_cache_path = lambda _: pathlib.Path(sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
fit.run = lambda _: jax.jit(jax.numpy.sin)(1.0)
cli.main(["fit", "unused"])
"""


def test_a_truncated_entry_is_replaced_in_silence(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")

    def is_cached():
        command = [sys.executable, "-c", COMMAND, tmp_path]
        printed = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "warning" not in printed.stderr
        return "cache_hits" in printed.stdout

    assert not is_cached()
    (entry,) = tmp_path.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:50])
    assert [is_cached(), is_cached()] == [False, True]


def test_the_oldest_entries_go_first_and_nothing_else_does(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    for time, name in enumerate(["notes", "c-cache", "a-cache", "b-cache"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (time, time))
    cache._trim(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"notes", "a-cache", "b-cache"}
