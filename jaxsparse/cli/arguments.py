"""The commands and their flags."""

import argparse
import os
from pathlib import Path
from typing import Any

from jaxsparse import __version__
from jaxsparse.cli.parsing import Parser

DEMO_SPLITS = 20
_FILE = "a CSV, TSV, xlsx, Parquet, svmlight or npz file"
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_STRATA: dict[str, Any] = _SEVERAL | {"action": "columns", "metavar": "COL"}
_NUMBERS: dict[str, Any] = {"action": "extend", "default": []}

# The library's messages name its arguments. Here the same remedies are flags.
FLAGS = {
    "missing='drop'": "--missing drop",
    "missing='median'": "--missing median",
    "family='binomial'": "--family binomial",
    "family='gaussian'": "--family gaussian",
    "family='poisson'": "--family poisson",
    "family='multinomial'": "--family multinomial",
    "family='cox'": "--family cox",
    "penalty='slope'": "SLOPE",
    **{f"penalty={own!r}": f"--penalty {own}" for own in ("relaxed", "adaptive", "scad", "mcp")},
    "grouped": "--grouped",
    "ties": "--ties",
    "astype('category')": "--categorical",
    "drop the column": "leave it out with --drop",
    "lambda_min_ratio": "--lambda-min-ratio",
    "or extend lambdas": "which sets its end",
    "feature_groups": "--feature-groups",
    "within_groups": "--within-groups",
    "n_folds": "--folds",
    "n_repeats": "--repeats",
    "memory_budget": "--memory",
    "row_groups": "--row-groups",
    **{name: f"--{name}" for name in ("order", "screen", "times", "thresholds", "fdr")},
    "recalibrate=False": "--no-recalibrate",
    "n_splits": "--splits",
    "positive_class": "--positive",
    "keep": "--keep",
    "allow_unseen=True": "--allow-unseen",
    "protocol='paper'": "--protocol paper",
    "protocol='standard'": "--protocol standard",
}


def make_parser() -> argparse.ArgumentParser:
    """Each command is run by the module of its name."""
    parser = argparse.ArgumentParser(
        prog="jaxsparse", description="Find which features matter, and how far to trust that."
    )
    parser.add_argument("--version", action="version", version=f"jaxsparse {__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="command", required=True, metavar="COMMAND", parser_class=Parser
    )
    for name, purpose, add_flags in (
        ("analyze", "say which features matter, and how sure that is", _analyze),
        ("fit", "fit a model, and print the selected features", _fit),
        ("predict", "score new rows with a saved model, as CSV", _predict),
        ("evaluate", "say how well a saved model predicts new labelled rows", _evaluate),
        ("compare", "compare methods over random splits", _compare),
    ):
        sentence = f"{purpose[0].upper()}{purpose[1:]}."
        command = commands.add_parser(name, help=purpose, description=sentence)
        add_flags(command)
        _file_layout(command, follows_model=name in ("predict", "evaluate"))
    return parser


def _analyze(parser: Parser) -> None:
    parser.add_file("data", metavar="FILE", help=f"{_FILE}, or the name of a data set")
    parser.add_argument(
        "--report", type=_path, metavar="FILE", help="also write one HTML page, for a co-author"
    )
    parser.add_argument(
        "--out",
        type=_path,
        metavar="DIR",
        help="also write summary.txt, features.csv, model.npz and analysis.npz there",
    )
    parser.add_argument(
        "--fdr", type=float, default=0.1, help="the false discovery rate (default: 0.1)"
    )
    parser.add_argument(
        "--feature-groups",
        choices=["columns"],
        help="ask whether each text column is necessary as a whole",
    )
    parser.add_argument(
        "--repeats", type=int, help="of the 5 folds that test the model (default: 2 to 10)"
    )
    _checkpoint(parser)
    _times_to_score(parser)
    _model(parser, default_family=None)


def _checkpoint(parser: Parser) -> None:
    parser.add_argument(
        "--checkpoint", type=_path, metavar="DIR", help="keep finished splits there, and resume"
    )


def _times_to_score(parser: Parser) -> None:
    parser.add_argument(
        "--times",
        type=_numbers,
        metavar="T,T",
        help="for Cox's model: score the risk of an event by these times (default: a few)",
        **_NUMBERS,
    )


def _fit(parser: Parser) -> None:
    parser.add_file("data", metavar="FILE", help=_FILE)
    parser.add_argument(
        "--method",
        choices=["lasso", "slope", "rvm"],
        default="lasso",
        help="the cross-validated lasso (default) or SLOPE, or the relevance vector machine",
    )
    parser.add_argument(
        "--one-se",
        action="store_true",
        help="take the sparsest lasso within one standard error of the best",
    )
    parser.add_argument(
        "--no-recalibrate",
        action="store_true",
        help="let the RVM predict by its plain posterior, even where features are many",
    )
    parser.add_argument("--out", type=_path, metavar="MODEL", help="save the model, to use later")
    parser.add_argument("--json", action="store_true", help="print the model as one JSON object")
    _tuning(_model(parser))


def _predict(parser: Parser) -> None:
    _new_rows(parser)
    parser.add_argument(
        "--threshold",
        type=float,
        help="call a row positive above this probability (default: 0.5)",
    )
    parser.add_argument(
        "--times",
        type=_numbers,
        metavar="T,T",
        help="for Cox's model: also write the chance of no event up to these times",
        **_NUMBERS,
    )
    parser.add_argument("--strata", help="with --times, if the model has strata", **_STRATA)
    parser.add_argument(
        "--id", action="append", default=[], metavar="COL", help="copy this column into the output"
    )
    parser.add_argument(
        "--out",
        type=_path,
        metavar="FILE",
        help="write CSV, .tsv or .parquet there, and print nothing",
    )


def _evaluate(parser: Parser) -> None:
    _new_rows(parser)
    parser.add_argument(
        "--thresholds",
        type=_numbers,
        metavar="P,P",
        help="for two classes: flag the rows above these probabilities (default: a few)",
        **_NUMBERS,
    )
    _times_to_score(parser)
    parser.add_argument(
        "--level", type=float, default=0.95, help="of each interval (default: 0.95)"
    )
    parser.add_argument(
        "--order", action="once", metavar="COL", help="times, of rows that follow each other"
    )
    parser.add_argument("--weights", action="once", metavar="COL", help="how much each row counts")
    parser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    parser.add_argument(
        "--out", type=_path, metavar="DIR", help="also write the tables and plots there"
    )
    group = parser.add_argument_group("the outcome and the groups (default: as in the fit)")
    group.add_argument("--target", action="once", metavar="COL", help="the outcome, or the time")
    _labels(group)
    group.add_argument(
        "--row-groups", action="once", metavar="COL", help="rows that agree in it are dependent"
    )
    _survival(group)
    group.add_argument("--positive", action="once", metavar="MARK", help="that of an event")


def _new_rows(parser: Parser) -> None:
    parser.add_file("model", metavar="MODEL", help="a model from fit --out")
    parser.add_file("data", metavar="FILE", help=_FILE)
    parser.add_argument(
        "--allow-unseen",
        action="store_true",
        help="score a level that the fit never saw as none of its column's indicators",
    )
    parser.add_argument(
        "--drop",
        metavar="COL",
        help="columns of a transposed table that are no samples",
        **_SEVERAL,
    )


def _compare(parser: Parser) -> None:
    parser.add_file(
        "data",
        required=False,
        metavar="FILE",
        help=f"{_FILE}, or the name of a data set such as arcene (default: a simulated design)",
    )
    parser.add_argument(
        "--splits",
        type=int,
        help=f"how many splits (default: 1000; 5 with --order, and {DEMO_SPLITS} with no data)",
    )
    parser.add_argument(
        "--methods",
        metavar="METHOD",
        help="any of lasso, elastic_net, ridge, relaxed, adaptive, scad, mcp, slope, forward, "
        "subsets and rvm (default: lasso rvm; for cox, lasso)",
        **_SEVERAL,
    )
    parser.add_argument(
        "--protocol",
        choices=["standard", "paper"],
        default="standard",
        help="take the rows as they are, and tune as fit does (default); or follow Zanon et al. "
        "(2020), who balance the classes and tune on errors",
    )
    parser.add_argument(
        "--repeats", type=int, help="of each split's folds (default: 1, or the paper's 10)"
    )
    _checkpoint(parser)
    parser.add_argument(
        "--memory", type=float, metavar="GIB", help="working memory (default: half of the total)"
    )
    parser.add_argument(
        "--out",
        type=_path,
        metavar="DIR",
        help="also write summary.txt, splits.csv, features.csv, study.npz and plots there",
    )
    parser.add_argument(
        "--report", type=_path, metavar="FILE", help="also write one HTML page, for a collaborator"
    )
    _tuning(_model(parser))


def _model(parser: argparse.ArgumentParser, default_family: str | None = "binomial") -> Any:
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--target",
        action="append",
        default=[],
        metavar="COL",
        help="the outcome; svmlight and npz need none",
    )
    _labels(group)
    group.add_argument(
        "--family",
        choices=["binomial", "multinomial", "gaussian", "poisson", "cox"],
        default=default_family,
        help="for two classes, several, a quantity, counts, or a time to an event (default: "
        f"{default_family or 'whichever the outcome plainly is'})",
    )
    group.add_argument(
        "--positive",
        action="once",
        metavar="CLASS",
        help="by default the greater or later one, whatever its case",
    )
    group.add_argument("--drop", metavar="COL", help="columns that are no features", **_SEVERAL)
    group.add_argument("--keep", metavar="COL", help="columns that every model holds", **_SEVERAL)
    group.add_argument(
        "--categorical", metavar="COL", help="columns whose numbers are categories", **_SEVERAL
    )
    group.add_argument(
        "--reference",
        metavar="COL=LEVEL",
        help="the level that a kept text column's others are compared with (default: the first)",
        **_SEVERAL,
    )
    group.add_argument(
        "--row-groups",
        action="once",
        metavar="COL",
        help="rows that agree in it are held out together",
    )
    group.add_argument(
        "--order",
        action="once",
        metavar="COL",
        help="numbers or ISO dates: train on earlier rows, and test on later ones",
    )
    group.add_argument(
        "--missing",
        choices=["drop", "median"],
        help="leave out rows with a gap, or fill the gaps (default: a gap is an error)",
    )
    group.add_argument(
        "--class-weight",
        metavar="CLASS=WEIGHT",
        help="weigh each class's rows; or balanced, for equal totals (default: 1 for each row)",
        **_SEVERAL,
    )
    group.add_argument(
        "--l1-ratio",
        type=_one_or_several,
        metavar="SHARE",
        help="1 is the lasso (default), 0 is ridge, and between them is the elastic net; of "
        "several, such as 0.2,0.6,1, the folds choose one",
    )
    group.add_argument(
        "--screen", type=int, metavar="K", help="each fold uses only its K best single features"
    )
    group.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    of_cox = parser.add_argument_group("for --family cox, whose --target is the time")
    _survival(of_cox)
    of_cox.add_argument(
        "--ties", choices=["efron", "breslow"], default="efron", help="(default: efron)"
    )
    return group


def _tuning(group: Any) -> None:
    group.add_argument(
        "--penalty",
        action="once",
        choices=["lasso", "relaxed", "adaptive", "scad", "mcp", "slope"],
        help="what takes the lasso's place",
    )
    group.add_argument(
        "--metric",
        action="once",
        choices=["deviance", "mce", "auc", "mse", "concordance"],
        help="the score that chooses lambda (default: deviance)",
    )
    group.add_argument(
        "--feature-groups",
        choices=["columns"],
        help="select the levels of each text column together, by the group lasso",
    )
    group.add_argument(
        "--within-groups",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="of the penalty, that still selects single levels (default: 0)",
    )
    group.add_argument(
        "--grouped", action="store_true", help="select each feature for all classes together"
    )
    group.add_argument("--folds", type=int, default=10, help="to choose lambda by (default: 10)")
    group.add_argument(
        "--lambda-min-ratio",
        type=float,
        metavar="RATIO",
        help="the smallest lambda over the largest (default: as far as the data ask)",
    )


def _labels(group: Any) -> None:
    group.add_argument(
        "--labels",
        action="once",
        type=_path,
        metavar="FILE",
        help="a table of the outcome, by sample name",
    )


def _survival(group: Any) -> None:
    group.add_argument(
        "--event",
        action="once",
        metavar="COL",
        help="1 or true for an event; --positive names any other mark",
    )
    group.add_argument(
        "--start", action="once", metavar="COL", help="a row is at risk only after this time"
    )
    group.add_argument("--strata", help="each combination has its own baseline hazard", **_STRATA)


def _file_layout(parser: argparse.ArgumentParser, follows_model: bool) -> None:
    group = parser.add_argument_group("the file's layout, where it is ambiguous")
    group.add_argument("--sep", type=_separator, help="the separator: a character, or tab")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    group.add_argument(
        "--header-row", type=_row, metavar="N", help="the row of names, from 1; 0 if there is none"
    )
    group.add_argument(
        "--transpose",
        action=argparse.BooleanOptionalAction if follows_model else "store_true",
        help="features are in rows, and samples in columns"
        + " (default: as in the training file)" * follows_model,
    )
    group.add_argument("--sheet", action="once", help="the workbook's sheet")
    group.add_argument("--encoding", help="of a text file (default: UTF-8)")


def _path(text: str) -> Path:
    """A shell leaves the ~ in --out=~/model as it is."""
    return Path(os.path.expanduser(text))


def _separator(text: str) -> str:
    if len(text := "\t" if text in ("tab", "\\t") else text) != 1 or text in '\r\n"':
        raise argparse.ArgumentTypeError(f"must be one character, or tab, but it is {text!r}")
    return text


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be like 0.5,1, but it is {text!r}") from None


def _one_or_several(text: str) -> float | list[float]:
    return values if len(values := _numbers(text)) > 1 else values[0]


def _row(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a row's number, or 0, but it is {text!r}")
    return int(text)
