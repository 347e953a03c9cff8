"""A parser that loses no word of a command line."""

import argparse
import os
from typing import Any


class Parser(argparse.ArgumentParser):
    """A later value overrides an earlier one, unless the flag has `action="once"`: there the
    earlier would name a column or a file that is then lost, or is taken for a feature.

    A flag with `action="columns"` takes several words, and may still come before the files.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", "once", _Once)
        self.register("action", "columns", _Columns)
        self.given: dict[str, Any] = {}
        self.words: list[tuple[str | None, str]] = []  # possible files, each with its flag
        self._files: dict[str, bool] = {}

    def add_file(self, dest: str, required: bool = True, **settings: Any) -> None:
        """A positional argument. argparse cannot require it, as a flag may have taken its word."""
        nargs = None if required else "?"
        self.add_argument(dest, action=_File, nargs=nargs, **settings).required = False
        self._files[dest] = required

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.given, self.words = {}, []
        options, unknown = super().parse_known_args(args, namespace)

        def likelihood(i: int) -> tuple[bool, bool, int]:
            flag, word = self.words[i]
            return flag is None, os.path.isfile(word), i

        places = sorted(range(len(self.words)), key=likelihood, reverse=True)[: len(self._files)]
        files = dict(zip(self._files, (self.words[i] for i in sorted(places)), strict=False))
        for dest, required in self._files.items():
            if dest in files:
                flag, word = files[dest]
                setattr(options, dest, os.path.expanduser(word))
                if flag:
                    getattr(options, flag).remove(word)
            elif required:
                self.error(f"the {dest} file is required; name it before the flags")
        return options, unknown


class _Once(argparse.Action):
    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        if (first := parser.given.setdefault(self.dest, value)) != value:
            raise argparse.ArgumentError(
                self, f"takes one value, but was given {str(first)!r} and {str(value)!r}; keep one"
            )
        setattr(options, self.dest, value)


class _Columns(argparse.Action):
    def __call__(self, parser: Any, options: Any, words: Any, flag: str | None = None) -> None:
        setattr(options, self.dest, [*getattr(options, self.dest), *words])
        parser.words += [(self.dest, word) for word in words[1:]]


class _File(argparse.Action):
    def __call__(self, parser: Any, options: Any, word: Any, flag: str | None = None) -> None:
        if word is not None:
            parser.words.append((None, word))
