"""Write results as CSV, and turn them into values that JSON can hold."""

import csv
import dataclasses
import enum
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from colsel._base.arrays import is_sparse, to_host
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel.io.files import PathLike, replacing
from colsel.io.layout import NUMBER

_MOST_DENSE_STATES = 2000
_LISTED = {"indices": "index", "labels": "label", "errors": "error", "s": "singular_value"}


def export_csv(result: Any, path: PathLike, field: str | None = None) -> None:
    """Write a table of `result` to `path`: a row for each pick, or with no picks its arrays.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.

    Args:
        result: Any result of colsel, a DataFrame, or a dict of columns.
        path: The file, which is replaced only once it is complete.
        field: An array of the result to write instead, such as `"factor"`, `"committors"` or
            `"chain.rates"`. A sparse one is written as rows of (row, column, value).
    """
    columns = as_columns(result, field)
    with replacing(path) as draft, open(draft, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def as_columns(result: Any, field: str | None = None) -> dict[Any, Any]:
    """The columns that `export_csv` writes. A result may offer its own, by `csv_columns(field)`."""
    if hasattr(result, "csv_columns") and (own := result.csv_columns(field)) is not None:
        return own
    if hasattr(result, "model") and not hasattr(result, (field or "").partition(".")[0]):
        result = result.model
    if (states := _state_columns(result, field)) is not None:
        return states
    if field is not None:
        return _array_columns(find_field(result, field), field)
    if hasattr(table := getattr(result, "table", result), "items"):
        return dict(table.items())
    return _pick_columns(result) or _all_arrays(result)


def _pick_columns(result: Any) -> dict[str, Any] | None:
    if hasattr(result, "rows") and hasattr(result, "columns"):
        picks = {"row": result.rows, "column": result.columns}
        names = [getattr(result, f"{axis}_labels", None) for axis in picks]
        columns = _stacked("axis", picks)
        if any(part is not None for part in names):
            parts = zip(names, picks.values(), strict=True)
            columns["label"] = [name for own, at in parts for name in (at if own is None else own)]
        return columns
    if not len(getattr(result, "indices", getattr(result, "s", ()))):
        return None
    listed = {title: getattr(result, name, None) for name, title in _LISTED.items()}
    listed = {title: part for title, part in listed.items() if part is not None and len(part)}
    if isinstance(first := next(iter(listed.values()), None), tuple | list) and np.ndim(first[0]):
        return _stacked("mode", dict(enumerate(first)))
    return {title: part for title, part in listed.items() if len(part) == len(first)}  # type: ignore[arg-type]


def _stacked(title: str, picks: dict[Any, Any]) -> dict[str, Any]:
    """Several lists of picks, one under another. A pick with several indices has blanks between."""
    rows = [(key, pick) for key, part in picks.items() for pick in plain(part)]
    spelled = [" ".join(map(str, np.ravel(pick))) for _, pick in rows]
    return {title: [key for key, _ in rows], "index": spelled}


def _all_arrays(result: Any) -> dict[str, Any]:
    """A result's arrays: side by side if they are vectors of one length, or else entry by entry."""
    arrays: dict[str, Any] = {}
    for name in _field_names(result):
        value = getattr(result, name)
        many = isinstance(value, tuple | list)
        parts = {f"{name}.{i}": part for i, part in enumerate(value)} if many else {name: value}
        arrays |= {key: to_host(x) for key, x in parts.items() if getattr(x, "ndim", 0)}
    if not arrays:
        raise InputError(f"a {type(result).__name__} has no arrays to export")
    if (
        len({array.shape for array in arrays.values()}) == 1
        and next(iter(arrays.values())).ndim < 3
    ):
        return {key: x for name in arrays for key, x in _array_columns(arrays[name], name).items()}
    return {
        "array": [name for name, array in arrays.items() for _ in range(array.size)],
        "position": [" ".join(map(str, at)) for x in arrays.values() for at in np.ndindex(x.shape)],
        "value": [value for array in arrays.values() for value in array.ravel().tolist()],
    }


def macrostate_table(model: Any) -> dict[str, Any]:
    """Each macrostate's pick, population, number of states and mean lifetime."""
    k, exits = len(model.indices), model.chain.exit_rates
    return {
        "macrostate": np.arange(k),
        "index": model.indices,
        "label": model.labels,
        "population": model.chain.stationary,
        "states": np.bincount(model.assignments, minlength=k),
        "lifetime": np.divide(1, exits, out=np.full(k, np.inf), where=exits > 0),
    }


def _state_columns(result: Any, field: str | None) -> dict[Any, Any] | None:
    """The arrays of a chain or of its compression, with rows and columns named by state."""
    if hasattr(result, "full") and hasattr(result, "committors") and field is None:
        return macrostate_table(result)
    if hasattr(result, "full") and field in ("committors", "assignments"):
        columns = {
            "state": result.full.labels,
            "macrostate": result.chain.labels[result.assignments],
        }
        shares = result.committors.T if field == "committors" else []
        names = (f"to {label}" for label in map(_text, _items(result.chain.labels)))
        return columns | dict(zip(names, shares, strict=False))
    owner, _, name = (field or "stationary").rpartition(".")
    chain = find_field(result, owner) if owner else result
    if not hasattr(chain, "flux") or name not in ("stationary", "rates", "transition_matrix"):
        return None
    values = getattr(chain, name)
    if values.ndim == 1:
        return {"state": chain.labels, name: values}
    if len(chain) <= _MOST_DENSE_STATES:
        return {"": chain.labels} | dict(zip(_items(chain.labels), to_host(values).T, strict=True))
    source, target = values.nonzero()
    heading = "rate" if name == "rates" else "probability"
    return {
        "from": chain.labels[source],
        "to": chain.labels[target],
        heading: values[source, target],
    }


def _field_names(result: Any) -> list[str]:
    fields = dataclasses.fields(result) if dataclasses.is_dataclass(result) else ()
    return [field.name for field in fields if not field.name.startswith("_")]


def find_field(result: Any, field: str) -> Any:
    """The part of `result` at a dotted path such as `chain.rates` or `factors.0`."""
    for name in field.split("."):
        if name.isdecimal() and isinstance(result, tuple | list) and int(name) < len(result):
            result = result[int(name)]
        elif hasattr(result, name) and not callable(getattr(result, name)):
            result = getattr(result, name)
        else:
            raise InputError(f"the result has no field {field!r}; it has {_field_names(result)}")
    return result


def _array_columns(array: Any, name: str) -> dict[Any, Any]:
    if hasattr(array, "columns") and hasattr(array, "items"):
        return dict(array.items())
    if is_sparse(array):
        stored = array.tocoo()
        return {"row": stored.row, "column": stored.col, name: stored.data}
    if isinstance(array, tuple | list) and any(map(np.ndim, array)):
        raise InputError(f"{name} holds {len(array)} arrays: name one, such as {name}.0")
    array = to_host(array)
    if array.ndim > 2:
        positions = np.indices(array.shape).reshape(array.ndim, -1)
        return {f"axis_{axis}": at for axis, at in enumerate(positions)} | {name: array.ravel()}
    if array.ndim < 2:
        return {name: array.ravel()}
    return {f"{name}_{j}": column for j, column in enumerate(array.T)}


def _cells(column: Any) -> Iterable[Any]:
    if isinstance(column, list | tuple):
        return map(_cell, column)
    values = to_host(column)
    if values.dtype.kind in "biuf":
        return values.tolist()
    return map(_cell, _items(values))


def _items(array: Any) -> Any:
    """`array.tolist()`, but with dates and durations as text: it turns some into bare counts."""
    if array.dtype.kind == "M":
        return np.datetime_as_string(array, unit="auto").tolist()
    if array.dtype.kind == "m":
        return array.astype(str).tolist()
    return array.tolist()


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return float(value)
    if value is None or isinstance(value, int | complex):
        return value
    text = _text(value)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if formula and not NUMBER.fullmatch(text) else text


def plain(value: Any) -> Any:
    """`value` in types that strict JSON can hold: inf and NaN become None.

    In a dict, an estimated figure `x` brings its `x_standard_error`.
    """
    if isinstance(value, dict):
        errors = {
            f"{key}_standard_error": item.standard_error
            for key, item in value.items()
            if isinstance(item, Estimate)
        }
        return {str(key): plain(item) for key, item in (value | errors).items()}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, tuple | list | range):
        return [plain(item) for item in value]
    if is_sparse(value) or hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
        return plain(_items(value if isinstance(value, np.ndarray) else to_host(value)))
    return _text(value)
