"""The `jaxsparse` command. Results go to standard output; progress and errors to standard error.

Nothing here imports JAX until the arguments are read, so that `--help` answers at once.
"""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from jaxsparse.cli.arguments import in_flags, make_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = make_parser().parse_args(arguments)
    try:
        _keep_compiled_programs()
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = _show_warning
            importlib.import_module(f"jaxsparse.cli.{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, MemoryError) as error:
        print(f"jaxsparse: error: {in_flags(str(error) or 'out of memory')}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        kept = "; the same command carries on" if getattr(options, "checkpoint", None) else ""
        print(f"jaxsparse: interrupted{kept}", file=sys.stderr)
        return 130
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"jaxsparse: warning: {in_flags(str(message))}", file=sys.stderr)


def _keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache. The command owns its process; the library never does this."""
    import jax
    import platformdirs

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxsparse"))
