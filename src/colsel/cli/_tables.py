"""What `cx` and `cur` do for a table whose columns have names, and so maybe units of their own."""

from typing import TYPE_CHECKING, Any

import click

from colsel.cli._options import notes

if TYPE_CHECKING:
    from colsel.io import Matrix

_WORST_SHOWN = 5

standardize_option = click.option(
    "--standardize/--no-standardize",
    default=None,
    help="Give each column mean 0 and variance 1 first. By default, if the columns have names.",
)


def names(labels: Any, indices: Any) -> list[Any]:
    """The labels at `indices`, or the indices themselves if there are no labels."""
    return [index if labels is None else labels[index] for index in indices.tolist()]


def is_named_table(data: "Matrix") -> bool:
    """Whether the columns are variables with names.

    Those of a sparse matrix are not, nor those that are numbered, as a spectrum's wavelengths are,
    nor those of a matrix between some items and the same items.
    """
    from colsel.io.layout import NUMBER

    if data.column_labels is None or hasattr(data.values, "tocsr") or data.values.shape[0] < 2:
        return False
    headings = [str(label) for label in data.column_labels]
    rows = data.row_labels
    if rows is not None and len(rows) == len(headings) and set(map(str, rows)) == set(headings):
        return False
    return not all(map(NUMBER.fullmatch, headings))


def standardizes(data: "Matrix", given: bool | None) -> bool:
    """Whether to standardize. The summary gets a note if the user did not say."""
    if given is not None:
        return given
    if is_named_table(data):
        notes().append("standardized the columns, so their units do not matter (--no-standardize)")
        return True
    return False


def dense_columns(values: Any, positions: list[int]) -> Any:
    """Some columns of a table as a dense block, or one of them as a vector."""
    block = (
        values.tocsr()[:, positions].toarray() if hasattr(values, "tocsr") else values[:, positions]
    )
    return block[:, 0] if len(positions) == 1 else block


def explained_lines(explained: Any, headings: list[Any], picked: Any = ()) -> list[str]:
    """A summary of R² by column, which names the worst of those that were not `picked`."""
    import numpy as np

    others = np.setdiff1d(np.arange(len(explained)), picked)
    worst = others[np.argsort(explained[others], kind="stable")[:_WORST_SHOWN]]
    if not len(worst):
        return []
    shown = ", ".join(f"{headings[j]} {explained[j]:.3f}" for j in worst)
    if len(explained) == len(worst):
        return [f"R²: {shown}"]
    lines = [f"R² by column: median {np.median(explained):.3f}; lowest {shown}"]
    if poor := np.count_nonzero(explained < -1e-3):
        lines.append(f"{poor:,} of {len(explained):,} columns are rebuilt worse than by their mean")
    return lines


def coefficient_columns(title: str, values: Any, targets: list[Any]) -> dict[str, Any]:
    """Columns of a CSV file for `values`, which has a row for each pick and a column a target."""
    if len(targets) == 1:
        return {title: values.ravel()}
    return {f"{title} {name}": column for name, column in zip(targets, values.T, strict=True)}
