"""Save any result as one .npz file, and load it without pickle.

The archive's member `colsel` is JSON: the format's `version` and the `result` as a tree.
A node is a JSON scalar, or `[kind, content]`; arrays are further members, named by the tree.
A class goes by its public address, such as `colsel.markov:Chain`, so its own module may move.
"""

import dataclasses
import enum
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from colsel._base.arrays import is_sparse, to_host
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel.io.arrays import read_arrays
from colsel.io.files import PathLike, reading, replacing, suffix
from colsel.io.scalars import decode_scalar, encode_scalar

FORMAT_VERSION = 2
_PUBLIC_MODULES = ("colsel", "colsel.markov", "colsel.tensor", "colsel.io")
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}


def save(result: Any, path: PathLike) -> None:
    """Write a result of colsel, or a `Chain`, to the .npz file `path`.

    An earlier file is replaced only once the new one is complete. Arrays on a GPU or a cluster
    are saved as NumPy arrays.
    """
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"a result is saved as .npz, not as {path}; export_csv writes CSV")
    encoder = _Encoder()
    tree = {"version": FORMAT_VERSION, "result": encoder.encode(result, "result")}
    encoder.arrays["colsel"] = np.frombuffer(json.dumps(tree).encode(), np.uint8)
    with replacing(path) as draft, open(draft, "wb") as file:
        np.savez(file, **encoder.arrays)


def load(path: PathLike) -> Any:
    """The result that `save` wrote to `path`. No code from the file is run."""
    path = Path(path)
    return from_arrays(path, read_arrays(path) if suffix(path) == ".npz" else {})


def from_arrays(path: Path, arrays: dict[str, Any]) -> Any:
    """The result that the members of the archive `path` make up."""
    if "colsel" not in arrays:
        raise InputError(f"{path} is not a saved result; read_matrix reads other arrays")
    with reading(path, "a saved result"):
        try:
            tree = json.loads(arrays["colsel"].tobytes())
            if tree["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {tree['version']}, and this colsel reads up to "
                    f"{FORMAT_VERSION}: upgrade colsel"
                )
            if tree["version"] == 1:
                return _decode(_from_version_1(tree["result"]), arrays)
            return _decode(tree["result"], arrays)
        except (KeyError, TypeError, AttributeError, ImportError, RecursionError) as error:
            raise ValueError(f"its contents are damaged ({error!r})") from error


def _public_address(module: str, name: str) -> str:
    """Where users import the class `name` from. A class that they cannot import stays put."""
    if module.partition(".")[0] == "colsel":
        for public in _PUBLIC_MODULES:
            if name in importlib.import_module(public).__all__:
                return f"{public}:{name}"
    return f"{module}:{name}"


def _from_version_1(node: Any) -> Any:
    """The tree of a file of version 1, which named each class by the module that defined it."""
    match node:
        case ["dataclass" | "enum" as kind, [str(address), content]]:
            module, _, name = address.partition(":")
            return [kind, [_public_address(module, name), _from_version_1(content)]]
        case list():
            return [_from_version_1(part) for part in node]
        case dict():
            return {key: _from_version_1(part) for key, part in node.items()}
    return node


def _saved_fields(kind: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(kind) if field.metadata.get("save", True)]


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def encode(self, value: Any, name: str) -> Any:
        kind = type(value)
        pandas = sys.modules.get("pandas")
        ours = kind.__module__.partition(".")[0] == "colsel"
        address = _public_address(kind.__module__, kind.__name__)
        if isinstance(value, Estimate):
            return ["estimate", [float(value), value.standard_error]]
        if isinstance(value, enum.Enum) and ours:
            return ["enum", [address, value.name]]
        if isinstance(value, np.datetime64 | np.timedelta64):  # `item` could give a bare count
            return ["element", self.encode(np.asarray(value), name)]
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if (scalar := encode_scalar(value)) is not None:
            return ["scalar", scalar]
        if pandas and isinstance(value, pandas.Interval):
            return ["interval", self.encode([value.left, value.right, value.closed], name)]
        if isinstance(value, complex):
            return ["complex", [value.real, value.imag]]
        if isinstance(value, range):
            return ["range", [value.start, value.stop, value.step]]
        if dataclasses.is_dataclass(value) and ours:
            fields = {field.name: getattr(value, field.name) for field in _saved_fields(value)}
            return ["dataclass", [address, self.parts(fields, name)]]
        for label, collection in _COLLECTIONS.items():
            if isinstance(value, collection):
                return [label, [self.encode(item, f"{name}.{i}") for i, item in enumerate(value)]]
        if isinstance(value, dict):
            return ["dict", self.encode(list(value.items()), name)]
        if is_sparse(value):
            stored = value.tocoo()
            parts = {"data": stored.data, "coords": stored.coords, "shape": stored.shape}
            return ["sparse", self.parts(parts | {"format": value.format}, name)]
        if pandas and isinstance(value, pandas.DataFrame):
            data = [column.to_numpy() for _, column in value.items()]
            parts = {"data": data, "index": value.index, "columns": value.columns}
            return ["frame", self.parts(parts, name)]
        if pandas and isinstance(value, pandas.Index):
            return self.index(value, name)
        if isinstance(value, np.ma.MaskedArray):
            return ["masked", self.parts({"data": value.data, "mask": value.mask}, name)]
        if hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
            array = to_host(value)
            if array.dtype.kind in "OT":
                return ["objects", self.encode([array.shape, array.ravel().tolist()], name)]
            self.arrays[name] = array
            return ["array", name]
        raise InputError(f"cannot save {name}: a {kind.__name__} is not plain data")

    def index(self, index: Any, name: str) -> Any:
        """A pandas index, with its levels, its categories and its name."""
        if hasattr(index, "levels"):
            levels = [index.get_level_values(level) for level in range(index.nlevels)]
            return ["levels", self.encode(levels, name)]
        if hasattr(index, "categories"):
            parts = [index.codes, index.categories, index.ordered, index.name]
            return ["categories", self.encode(parts, name)]
        return ["named index", self.encode([index.to_numpy(), index.name], name)]

    def parts(self, values: dict[str, Any], name: str) -> dict[str, Any]:
        prefix = "" if name == "result" else f"{name}."
        return {key: self.encode(value, prefix + key) for key, value in values.items()}


def _find_class(address: str) -> Any:
    module, _, name = address.partition(":")
    if module.partition(".")[0] != "colsel" or "__" in module:
        raise ValueError(f"{address} is not a class of colsel")
    kind = getattr(importlib.import_module(module), name)
    if not (isinstance(kind, type) and kind.__module__.partition(".")[0] == "colsel"):
        raise ValueError(f"{address} is not a class of colsel")
    return kind


def _build(kind: Any, values: dict[str, Any]) -> Any:
    """An instance with these fields, made without running the class's own code."""
    result = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in values:
            value = values[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        elif (value := field.default) is dataclasses.MISSING:
            raise ValueError(f"its {kind.__name__} has no {field.name}")
        object.__setattr__(result, field.name, value)
    return result


def _pandas_labels(kind: str, content: Any) -> Any:
    """An index or an interval, from its decoded parts."""
    import pandas

    if kind == "interval":
        return pandas.Interval(*content)
    if kind == "levels":
        return pandas.MultiIndex.from_arrays(content)
    if kind == "categories":
        codes, categories, ordered, name = content
        values = pandas.Categorical.from_codes(codes, categories, ordered)
        return pandas.CategoricalIndex(values, name=name)
    if kind == "index":
        return pandas.Index(content)
    values, name = content
    if values.dtype == object:  # from a list, pandas infers dates and periods
        values = values.tolist()
    return pandas.Index(values, name=name, tupleize_cols=False)


def _decode(node: Any, arrays: dict[str, Any]) -> Any:
    def parts(nodes: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(part, arrays) for key, part in nodes.items()}

    match node:
        case ["array", name]:
            return arrays[name]
        case ["estimate", [value, standard_error]]:
            return Estimate(value, standard_error)
        case ["scalar", content]:
            return decode_scalar(content)
        case ["element", content]:
            return _decode(content, arrays)[()]
        case ["complex", [real, imaginary]]:
            return complex(real, imaginary)
        case ["range", [start, stop, step]]:
            return range(start, stop, step)
        case ["enum", [address, name]]:
            return _find_class(address)[name]
        case ["dataclass", [address, fields]]:
            return _build(_find_class(address), parts(fields))
        case ["dict", items]:
            return dict(_decode(items, arrays))
        case ["masked", content]:
            return np.ma.MaskedArray(**parts(content))
        case ["objects", content]:
            shape, items = _decode(content, arrays)
            return np.fromiter(items, object, len(items)).reshape(shape)
        case ["sparse", content]:
            from scipy.sparse import coo_array

            part = parts(content)
            matrix = coo_array((part["data"], part["coords"]), shape=part["shape"])
            return matrix.asformat(part["format"])
        case ["index" | "named index" | "levels" | "categories" | "interval" as kind, content]:
            return _pandas_labels(kind, _decode(content, arrays))
        case ["frame", content]:
            from pandas import DataFrame

            part = parts(content)
            frame = DataFrame(dict(enumerate(part["data"])), index=part["index"])
            return frame.set_axis(part["columns"], axis=1)
        case [label, items]:
            return _COLLECTIONS[label](_decode(item, arrays) for item in items)
    return node
