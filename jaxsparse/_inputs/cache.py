"""Keep compiled programs between runs, unless the user has made a choice about that.

JAX names and serialises the programs, and this module only stores them. JAX's own store is no safe
default: it writes in place, never replaces a damaged entry, and warns where it cannot write.
"""

import contextlib
import hashlib
import os
import platform
import re
import tempfile
import threading
from pathlib import Path

import jax
import platformdirs
from jax._src import compilation_cache  # no public call takes a store

MOST_BYTES = 2**29
_QUICKEST_KEPT, _JAXS_QUICKEST = "jax_persistent_cache_min_compile_time_secs", 1.0
_ALL = 1e-12  # for 0, so that it can be told from a 0 of the user's
_DIGEST_BYTES = hashlib.sha256().digest_size
_choosing = threading.Lock()


def keep_compiled_programs() -> None:
    """Call this before any work for JAX."""
    if isinstance(compilation_cache._cache, Store) == _is_wanted():
        return
    with _choosing:
        if isinstance(store := compilation_cache._cache, Store):
            store.stands_down()
        elif store is None and _is_wanted():
            Store(platformdirs.user_cache_path("jaxsparse") / "programs").take_over()


def own_store() -> "Store | None":
    """Ours, if it is in use."""
    return store if isinstance(store := compilation_cache._cache, Store) else None


def _is_wanted() -> bool:
    is_ours_to_choose = jax.config.jax_compilation_cache_dir is None  # type: ignore[attr-defined]
    is_allowed = jax.config.jax_enable_compilation_cache  # type: ignore[attr-defined]
    return is_ours_to_choose and is_allowed and os.environ.get("JAXSPARSE_CACHE") != "0"


class Store(compilation_cache.CacheInterface):
    """A file for each program. Whatever goes wrong with one, it is only compiled again."""

    def __init__(self, folder: Path) -> None:
        self._path, self._machine = folder, _kind_of_cpu()
        self._until_trim = 0  # bytes

    def take_over(self) -> None:
        """For the whole process, so that a user's `jit` around a fit is kept too."""
        compilation_cache._cache = self
        if jax.config.values[_QUICKEST_KEPT] == _JAXS_QUICKEST:  # most of our programs are small
            jax.config.update(_QUICKEST_KEPT, _ALL)

    def stands_down(self) -> bool:
        """Give way if the user has since made a choice, and say whether so."""
        if _is_wanted():
            return False
        if compilation_cache._cache is self:
            compilation_cache._cache = None
            if jax.config.values[_QUICKEST_KEPT] == _ALL:
                jax.config.update(_QUICKEST_KEPT, _JAXS_QUICKEST)
        return True

    def get(self, key: str) -> bytes | None:
        """The program, if it is there and whole."""
        if self.stands_down():
            return None
        entry, stored = self._entry(key), b""
        with contextlib.suppress(OSError):
            stored = entry.read_bytes()
            os.utime(entry)  # the least recently used go first
        digest, program = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        return program if digest == hashlib.sha256(program).digest() else None

    def put(self, key: str, value: bytes) -> None:
        """Renaming is atomic, so no other process sees a part."""
        if len(value) > MOST_BYTES // 8:  # it holds someone's data as a constant
            return
        with contextlib.suppress(OSError):
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            self._until_trim -= len(value)
            if self._until_trim < 0:  # listing the folder is slow, so it makes room for a while
                self._until_trim = MOST_BYTES // 16
                trim(self._path, MOST_BYTES - self._until_trim - len(value))
            handle, draft = tempfile.mkstemp("-cache", "draft-", self._path)
            with open(handle, "wb") as file:
                file.write(hashlib.sha256(value).digest() + value)
            os.replace(draft, self._entry(key))

    def _entry(self, key: str) -> Path:
        # A key begins with a function's name, which could be anything.
        return self._path / f"{hashlib.sha256((self._machine + key).encode()).hexdigest()}-cache"


def trim(folder: Path, room: int) -> None:
    """Delete the oldest entries, and any drafts that killed writers left, until the rest fit."""
    entries = []
    for entry in folder.glob("*-cache"):
        with contextlib.suppress(OSError):  # another process may be trimming too
            entries.append((entry.stat(), entry))
    for status, entry in sorted(entries, key=lambda own: -own[0].st_mtime):
        if (room := room - status.st_size) < 0:
            entry.unlink(missing_ok=True)


def _kind_of_cpu() -> str:
    """A cluster shares one home folder among CPUs that cannot run each other's code."""
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        return " ".join(re.findall(r"(?m)^(?:flags|Features|model|cpu|CPU part)\s*:.*", first))
    return platform.machine() + platform.processor()
