"""JAX's cache of compiled programs. The command owns its process; the library never sets it."""

import contextlib
import glob
import re
from pathlib import Path

MOST_BYTES = 2**29
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


def keep_compiled_programs() -> None:
    """Turn the cache on, unless the user has."""
    import jax
    import platformdirs

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("jaxsparse")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        _trim(folder)


def _trim(folder: Path) -> None:
    """Delete the oldest entries. JAX's own limit fails for good once a writer has been killed."""
    room = MOST_BYTES
    with contextlib.suppress(OSError):  # another command may be trimming too
        for entry in sorted(folder.glob("*-cache"), key=lambda e: e.stat().st_mtime, reverse=True):
            if (room := room - entry.stat().st_size) < 0:
                entry.unlink()


def discard_if_damaged(warning: str) -> bool:
    """Delete the program that JAX says it cannot read, since JAX never overwrites an entry."""
    import jax

    if not (found := _UNREADABLE.match(warning)):
        return False
    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    with contextlib.suppress(OSError):
        for entry in folder.glob(f"{glob.escape(found[1])}-*-cache"):
            entry.unlink()
        return True
    return False
