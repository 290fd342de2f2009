"""Groups of options that commands share. Each group reaches its command as one object."""

import csv
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from colsel._base.errors import InputError
from colsel._base.names import find_name

if TYPE_CHECKING:
    from colsel.io import Matrix
    from colsel.io.cells import Reading

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def option_group(name: str, kind: Any, *options: Decorator) -> Decorator:
    """Add `options` to a command, and pass their values as the dataclass `kind`, called `name`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def gather(**given: Any) -> Any:
            fields = [field.name for field in dataclasses.fields(kind)]
            group = kind(**{field: given.pop(field) for field in fields if field in given})
            return function(**given, **{name: group})

        decorated: Callable[..., Any] = gather
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def list_option(*names: str, help: str) -> Decorator:
    """An option that takes a list with commas, and may be repeated."""

    def split(context: click.Context, option: click.Parameter, values: Sequence[str]) -> list[str]:
        return [item.strip() for row in csv.reader(values) for item in row]

    return click.option(*names, multiple=True, callback=split, metavar="A,B,…", help=help)


def notes() -> list[str]:
    """What this run has to say about how it read its input. The summary and JSON show it."""
    return click.get_current_context().meta.setdefault("colsel.notes", [])


def inputs() -> list[Path]:
    """The files that this run reads, which no output may replace."""
    context = click.get_current_context()
    given = context.params.get("file", ())
    files = [given] if isinstance(given, Path) else list(given)
    return files + context.meta.get("colsel.inputs", [])


def may_name_file(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    """An option's callback, which counts its value among the `inputs` if that is a file."""
    if text and Path(text).is_file():
        context.meta.setdefault("colsel.inputs", []).append(Path(text))
    return text


@dataclass(frozen=True)
class Source:
    """The input `file` and how to read it."""

    file: Any
    columns: Sequence[str] = ()
    drop: Sequence[str] = ()
    row_names: str | None = None
    variable: str | None = None
    format: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip: int = 0
    match_case: bool | None = None
    missing: str | None = None

    def keywords(self) -> dict[str, Any]:
        """The reading options that were given, for `colsel.io`."""
        given = {name: value for name, value in vars(self).items() if value or value is False}
        return {name: value for name, value in given.items() if name != "file"}

    def reading(self) -> "Reading":
        """The same options, as one object."""
        from colsel.io.cells import Reading

        return Reading(**self.keywords())

    def matrix(self) -> "Matrix":
        """Read the file, and keep the reader's notes for the summary."""
        import numpy as np

        from colsel.io import read_matrix

        matrix = read_matrix(self.file, **self.keywords())
        notes().extend(matrix.notes)
        values = matrix.values
        # A file that is mapped from disk is read-only, and too large for a pass of its own.
        if isinstance(values, np.ndarray) and values.flags.writeable and np.isnan(values).any():
            row, column = np.argwhere(np.isnan(values))[0]
            raise InputError(
                f"{self.file} has nan in row {row}, column {column} of its numbers (from 0): "
                "correct it, or give --missing drop or --missing mean"
            )
        return matrix


READING_OPTIONS = (
    list_option("--columns", help="Use only these columns: names, or positions from 0."),
    list_option("--drop", help="Leave these columns out."),
    click.option("--row-names", metavar="COLUMN", help="The column that names the rows."),
    click.option(
        "--variable", metavar="NAME", help="The array or the sheet to use, among several."
    ),
    click.option(
        "--missing",
        type=click.Choice(["drop", "mean"]),
        help="Drop the rows with missing values, or fill in their columns' means.",
    ),
    click.option("--header/--no-header", default=None, help="Whether a line names the columns."),
    click.option("--delimiter", metavar="CHAR", help="What separates cells; or tab, or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--skip", type=click.IntRange(0), default=0, metavar="N", help="Skip N lines."),
    click.option(
        "--match-case/--ignore-case", default=None, help="Whether Open and open are two states."
    ),
)
input_options = option_group(
    "source",
    Source,
    click.argument("file", type=click.Path(exists=True, path_type=Path)),
    click.option(
        "--format",
        type=click.Choice(["table", "edges", "triplets"]),
        help="Read rows of (from, to, weight) or (row, column, value) as a sparse matrix.",
    ),
    *READING_OPTIONS,
)


def find_labels(items: Sequence[str], labels: Any, option: str) -> list[int]:
    """The positions of `items`: each is one of `labels`, or a position if no label is a number."""
    names = [] if labels is None or not items else [str(label) for label in labels]
    numbered = any(name.isdecimal() for name in names)
    positions = []
    for item in items:
        if (found := find_name(item, names)) is not None:
            positions.append(found)
        elif item.removeprefix("-").isdecimal() and not numbered:
            positions.append(int(item))
        else:
            raise InputError(f"{option} has {item!r}, but nothing in the input has that name")
    return positions


@dataclass(frozen=True)
class Selection:
    """The options of a greedy selection."""

    k: int | None = None
    tol: float | None = None
    method: str | None = None
    scores: str | None = None
    refine: bool = False
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    seed: int = 0
    progress: bool | None = None

    def keywords(self, labels: Any = None) -> dict[str, Any]:
        """`k`, `rng` and the options that were given; `include` and `exclude` as positions."""
        given = {name: getattr(self, name) for name in ("tol", "method", "scores", "progress")}
        given["refine"] = self.refine or None
        for name in ("include", "exclude"):
            given[name] = find_labels(getattr(self, name), labels, f"--{name}") or None
        given = {name: value for name, value in given.items() if value is not None}
        return {"k": self.k, "rng": self.seed} | given


seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed of the random numbers."
)
progress_option = click.option(
    "--progress/--no-progress", default=None, help="By default, a bar on a terminal for long work."
)
minus_one_option = click.option(
    "--minus-one",
    type=click.Choice(["missing", "state"]),
    help="Whether -1 in a trajectory marks a missing frame or is a state.",
)
method_option = click.option(
    "--method", type=str.lower, metavar="NAME", help="nuclear (default), diagonal, rpcholesky, …"
)
selection_options = option_group(
    "selection",
    Selection,
    click.option("-k", type=int, help="How many to pick."),
    click.option("--tol", type=float, help="Stop at this relative error."),
    method_option,
    click.option("--scores", type=click.Choice(["auto", "exact", "sampled", "sketched"])),
    click.option("--refine", is_flag=True, help="Improve the picks by swaps."),
    list_option("--include", help="Always pick these, by name; from 0 if they have none."),
    list_option("--exclude", help="Never pick these."),
    seed_option,
    progress_option,
)
