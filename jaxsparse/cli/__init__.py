"""The `jaxsparse` command. Results go to standard output; progress and errors to standard error."""

import argparse
import sys
from collections.abc import Sequence

import jax
import platformdirs

from jaxsparse import __version__
from jaxsparse.cli import compare


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="jaxsparse", description="Find which features matter, and how far to trust that."
    )
    parser.add_argument("--version", action="version", version=f"jaxsparse {__version__}")
    compare.add_command(parser.add_subparsers(title="commands", required=True, metavar="COMMAND"))
    options = parser.parse_args(arguments)
    _keep_compiled_programs()
    try:
        options.run(options)
    except (ValueError, OSError) as error:
        print(f"jaxsparse: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("jaxsparse: interrupted", file=sys.stderr)
        return 130
    return 0


def _keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache. The command owns its process; the library never does this."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxsparse"))
