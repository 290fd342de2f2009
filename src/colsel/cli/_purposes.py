"""The options that say what `nystrom` picks for: weights, a target, or noisy observations."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from colsel._base.errors import InputError
from colsel._base.names import find_name
from colsel.cli._options import may_name_file, notes, option_group
from colsel.cli._tables import dense_columns, names

if TYPE_CHECKING:
    from colsel.io import Matrix


@dataclass(frozen=True)
class Purpose:
    """Each is the name of a column of the input, or a file with a row for each of its rows."""

    weights: str | None = None
    target: str | None = None
    noise: str | None = None

    @property
    def measure(self) -> str:
        """What the error is."""
        if self.target:
            return "error for the target"
        return "weighted trace error" if self.weights else "trace error"

    def split(self, data: "Matrix") -> tuple["Matrix", dict[str, Any], list[Any]]:
        """`data` less the columns named here, the keywords of `nystrom`, and the targets' names."""
        import numpy as np

        from colsel.io.layout import NUMBER

        n, width = data.values.shape
        headings = [] if data.column_labels is None else list(map(str, data.column_labels))
        keywords: dict[str, Any] = {}
        targets: list[Any] = [self.target] if self.target else []
        used = []
        for option, text in vars(self).items():
            if text is None:
                continue
            if option == "noise" and NUMBER.fullmatch(text):
                keywords[option] = float(text)
            elif (place := find_name(text, headings)) is not None:
                keywords[option] = dense_columns(data.values, [place])
                used.append(place)
                notes().append(f"took the column {headings[place]!r} as the {option}")
            elif option == "target" and text == "mean":
                keywords[option] = np.full(n, 1 / n)
            else:
                keywords[option], found = _from_file(text, data, f"--{option}")
                if option == "target":
                    targets = found
        if used:
            kept = np.setdiff1d(np.arange(width), used)
            values = data.values.tocsr() if hasattr(data.values, "tocsr") else data.values
            data = replace(data, values=values[:, kept], column_labels=np.array(headings)[kept])
        return data, keywords, targets


def _from_file(text: str, data: "Matrix", option: str) -> tuple[Any, list[Any]]:
    """A file's columns and their names. Its rows go by name if both it and `data` name theirs."""
    import numpy as np
    import pandas as pd

    from colsel._base.labelled import in_order_of
    from colsel.io import read_matrix

    if not Path(text).is_file():
        raise InputError(
            f"{option} has {text!r}, which is neither a column of the input nor a file"
        )
    found = read_matrix(text)
    width = found.values.shape[1]
    values = dense_columns(found.values, list(range(width)))

    # A matrix may name its items only above its columns.
    items = data.row_labels
    if items is None and data.values.shape[0] == data.values.shape[1]:
        items = data.column_labels
    if found.row_labels is not None and items is not None:
        places = pd.Series(np.arange(len(values)), found.row_labels.astype(str))
        try:
            values = values[in_order_of(places, pd.Index(items.astype(str)), option).to_numpy()]
        except InputError:
            raise InputError(f"the rows of {option} {text} are not named as the input's") from None
    return values, names(found.column_labels, np.arange(width))


_option = partial(click.option, callback=may_name_file)
purpose_options = option_group(
    "purpose",
    Purpose,
    _option("--weights", metavar="COLUMN|FILE", help="How much each item counts."),
    _option(
        "--target",
        metavar="COLUMN|FILE|mean",
        help="Pick the items that stand for this weighted sum of all, such as an index fund.",
    ),
    _option(
        "--noise", metavar="VARIANCE|COLUMN|FILE", help="The error with which a pick is observed."
    ),
)
