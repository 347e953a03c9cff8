"""The `jaxsparse` command. Results go to standard output; progress and errors to standard error.

Nothing here imports JAX until the arguments are read, so that `--help` answers at once.
"""

import functools
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from jaxsparse._inputs.spelling import spelling
from jaxsparse.cli.arguments import FLAGS, make_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = make_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name must not cost the whole result
    try:
        with warnings.catch_warnings(), spelling(FLAGS):
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = functools.partial(_show_warning, set())
            importlib.import_module(f"jaxsparse.cli.{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, MemoryError) as error:
        print(f"jaxsparse: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        kept = "; the same command carries on" if getattr(options, "checkpoint", None) else ""
        print(f"jaxsparse: interrupted{kept}", file=sys.stderr)
        return 130
    return 0


def _show_warning(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    """Once, though each method of a study may find the same fault."""
    if (text := str(message)) not in shown:
        shown.add(text)
        print(f"jaxsparse: warning: {text}", file=sys.stderr)
