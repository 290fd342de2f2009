"""Find a name that a user typed among the names in a file."""

from collections.abc import Sequence

from colsel._base.errors import InputError


def find_name(name: str, names: Sequence[str]) -> int | None:
    """The position of `name` as it is spelled, or else in another letter case; or None."""
    found = [i for i, other in enumerate(names) if other == name]
    if not found:
        found = [i for i, other in enumerate(names) if other.casefold() == name.casefold()]
    if len(found) > 1:
        raise InputError(f"the name {name!r} stands at more than one position: {found[:10]}")
    return found[0] if found else None
