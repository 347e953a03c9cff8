"""JAX's threads do not survive a fork, so in the child any work would wait for them for ever."""

import os

_was_forked = _has_run = False


def require_own_process() -> None:
    """Call this before any work for JAX."""
    global _has_run
    if _was_forked:
        raise RuntimeError(
            "this process was forked after jaxsparse had run in its parent, and JAX would hang in "
            "it; start workers by spawn, as with multiprocessing.get_context('spawn').Pool(), or "
            "use threads"
        )
    _has_run = True


def _note_fork() -> None:
    global _was_forked
    _was_forked = _has_run


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_note_fork)
