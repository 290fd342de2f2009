"""The names of methods in a comparison: `name`, or `name+modifier+…`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from colsel._base.errors import InputError
from colsel.decompositions.sketching import MIXTURES, SAMPLERS
from colsel.selection import registry

DEFAULT = ("nuclear", "diagonal", "rpcholesky", "uniform")
_NESTED = {*DEFAULT, "gaussian", "srft"}
_MODIFIERS: dict[str, tuple[str, Any]] = {
    "refine": ("refine", True),
    "exact": ("scores", "exact"),
    "sampled": ("scores", "sampled"),
    "sketched": ("scores", "sketched"),
    "replace": ("replace", True),
    "distinct": ("replace", False),
    "pinched": ("form", "pinched"),
    "prolonged": ("form", "prolonged"),
    "cur": ("form", "cur"),
    "cut": ("cut", "best"),
    "cut_core": ("cut", "core"),
}


@dataclass(frozen=True)
class Method:
    """One row of a comparison: where the columns come from, and what is built from them."""

    label: str
    name: str
    rank: int | None = None
    refine: bool = False
    scores: str = "auto"
    replace: bool = False
    form: str = "plain"
    cut: str | None = None
    function: Callable[..., Any] | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of a selection."""
        return {
            "method": self.name,
            "scores": self.scores,
            "refine": self.refine,
            "progress": False,
        }

    @property
    def source(self) -> str:
        """Which of "function", "mixture", "sampler" and "selector" supplies the columns."""
        if self.function is not None:
            return "function"
        if self.name in MIXTURES:
            return "mixture"
        drawn = self.name in SAMPLERS or self.replace
        return "sampler" if drawn and not self.refine else "selector"

    @property
    def nested(self) -> bool:
        """Whether the first columns of a run are a run for a smaller k."""
        if self.name in SAMPLERS:
            return self.source == "sampler" and (self.rank is not None or "qr" in self.name)
        if self.form == "cur" and self.name == "nuclear":  # its rows depend on all the columns
            return False
        return self.name in _NESTED and not self.refine

    @property
    def plain(self) -> bool:
        """Whether the columns are the approximation, with no further step."""
        return self.form == "plain" and self.cut is None


def _parse(label: str, text: Any, rank: int | None) -> Method:
    if callable(text):
        return Method(label, "", rank, function=text)
    if not isinstance(text, str):
        raise InputError(f"a method is a name or a function, not {text!r}")
    name, *words = (word.strip() for word in text.replace("-", "_").split("+"))
    known = sorted({*registry.names(), *MIXTURES, *SAMPLERS})
    if name not in known:
        raise InputError(f"the method {name!r} is not known; choose from {', '.join(known)}")
    unknown = [word for word in words if word not in _MODIFIERS]
    if unknown:
        raise InputError(f"{text!r}: {unknown[0]!r} is not one of {', '.join(_MODIFIERS)}")
    given = dict(_MODIFIERS[word] for word in words)
    if len(given) < len(words):
        raise InputError(f"{text!r} has modifiers that exclude each other")

    # Given a rank, leverage sampling draws with replacement, as in the Bestiary.
    default = Method(label, name, rank, replace=name in SAMPLERS and bool(rank))
    method = replace(default, **given)
    if "replace" in given and name not in ("uniform", *SAMPLERS):
        raise InputError(
            f"{text!r}: only uniform and leverage sampling have +replace and +distinct"
        )
    if method.refine and (name not in registry.names() or given.get("replace")):
        raise InputError(f"{text!r}: +refine is for the methods of nystrom, without replacement")
    if "scores" in given and method.source != "selector":
        raise InputError(f"{text!r}: +{method.scores} chooses the scores of a greedy selection")
    if method.cut and rank is None:
        raise InputError(f"{text!r} cuts to a rank: give rank=")
    return method


def parse_methods(methods: Any, rank: int | None) -> list[Method]:
    """Methods from a name, a list of names and functions, or a dict of either by label."""
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        methods = {getattr(item, "__name__", str(item)): item for item in listed}
        if len(methods) < len(listed):
            raise InputError("two methods have the same name: pass a dict of methods by label")
    if not methods:
        raise InputError("methods is empty")
    return [_parse(str(label), text, rank) for label, text in methods.items()]
