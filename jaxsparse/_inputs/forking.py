"""JAX's threads do not survive a fork, so in the child any work would wait for them for ever."""

import os

from jax._src.xla_bridge import backends_are_initialized  # which has no public twin

_was_running = _is_forked = False


def require_own_process() -> None:
    """Call this before any work for JAX."""
    if _is_forked:
        raise RuntimeError(
            "this process was forked after JAX had run in its parent, and would hang; start "
            "workers by spawn, as with multiprocessing.get_context('spawn').Pool(), or use threads"
        )


def _note_fork() -> None:
    global _is_forked
    _is_forked = _was_running


def _note_parent() -> None:
    """In the parent, since the child may inherit the lock that this takes."""
    global _was_running
    _was_running = backends_are_initialized()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(before=_note_parent, after_in_child=_note_fork)
