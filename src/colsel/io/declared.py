"""What PLUMED, GROMACS, KONECT and NetworkX say in a text table about its columns."""

import math
import re
from dataclasses import replace
from pathlib import Path

from colsel._base.clock import is_time_heading
from colsel._base.errors import InputError
from colsel.io.cells import Table, counts_evenly
from colsel.io.files import suffix

_HEAD = re.compile(rb"(?:[ \t]*+(?:[#%@].*+)?\n)*+")
_FIELDS = re.compile(rb"#! FIELDS (.*)")
_BOUNDS = re.compile(rb"#! SET min_(\S+) +(\S+)\s+#! SET max_\1 +(\S+)")
_GRACE = re.compile(rb"^@\s*(TYPE|title|xaxis|s\d+)\s", re.MULTILINE | re.IGNORECASE)
_LEGEND = re.compile(rb'@\s*(?:s(\d+)\s+legend|legend\s+string\s+(\d+))\s+"(.*)"')
_KONECT = re.compile(rb"% *(sym|asym|bip)\b")
_ATTRIBUTES = re.compile(rb"\{(?:'.*)?\}[ \t]*$", re.MULTILINE)
_WEIGHT = re.compile(rb"'weight': (?:np\.\w+\()?([^,)}]+)")


def has_no_header(path: Path, text: bytes) -> bool:
    """Whether the file is of a format whose first row is always data."""
    return suffix(path) in (".xvg", ".edgelist") or bool(_KONECT.match(text) or _FIELDS.match(text))


def networkx_weights(text: bytes) -> bytes | None:
    """NetworkX's edge list with each edge's dict replaced by its weight; None for other text."""
    start = _head_length(text)
    first = text[start : text.find(b"\n", start) % (len(text) + 1)]
    if not _ATTRIBUTES.search(first):
        return None

    def weight(attributes: re.Match[bytes]) -> bytes:
        found = _WEIGHT.search(attributes[0])
        return found[1] if found else b"1"

    return _ATTRIBUTES.sub(weight, text)


def _head_length(text: bytes) -> int:
    head = _HEAD.match(text)
    return head.end() if head else 0


def _restarts(text: bytes, mark: bytes) -> list[int]:
    """The count of rows before each line that starts with `mark` and lies between rows."""
    *earlier, last = text[_head_length(text) :].split(b"\n" + mark)
    row = re.compile(rb"^[ \t]*[-+.\d]", re.MULTILINE)
    counts = [0]
    for part in earlier:
        counts.append(counts[-1] + len(row.findall(part)))
    return counts[1:] if earlier and row.search(last) else counts[1:-1]


def _angle(word: bytes) -> float:
    """A bound as PLUMED writes it, such as `-pi`, `2*pi` or `1.5`."""
    factor, pi, _ = word.lower().replace(b"*", b"").partition(b"pi")
    if not pi:
        return float(factor)
    return math.pi * float(factor if factor.strip(b"+-") else factor + b"1")


def _plumed(path: Path, text: bytes, head: bytes, table: Table) -> Table:
    """PLUMED names the columns after `#! FIELDS`, and does so again at each restart."""
    names, *later = (line.decode().split() for line in _FIELDS.findall(text))
    if any(other != names for other in later) or len(names) != table.numbers.shape[1]:
        raise InputError(f"{path} does not have the fields {' '.join(names)} on every line")
    periods = {x.decode(): _angle(high) - _angle(low) for x, low, high in _BOUNDS.findall(head)}
    declared = "times" if names[0] == "time" else None
    restarts = _restarts(text, b"#! FIELDS") if later else []
    return replace(table, names=names, declared=declared, restarts=restarts, periods=periods)


def _grace(path: Path, text: bytes, head: bytes, table: Table) -> Table:
    """An .xvg file has x first, a legend for each other column, and `&` after each set of rows."""
    width = table.numbers.shape[1]
    legends = {int(new or old) + 1: name.decode() for new, old, name in _LEGEND.findall(head)}
    restarts = _restarts(text, b"&")
    if restarts and len(legends) >= width:
        raise InputError(f"{path} has sets with different legends: give each a file of its own")
    label = re.search(rb'@\s*xaxis\s+label\s+"(.+)"', head)
    names = [label[1].decode() if label else "time"]
    names += [legends.get(j, str(j)) for j in range(1, width)]
    declared = "times" if label and is_time_heading(names[0]) else None
    if label and not declared and counts_evenly(table.column(0)):
        names[0] = ""  # residues or distances, which name the rows
    return replace(table, names=names, declared=declared, restarts=restarts)


def with_declarations(path: Path, text: bytes, table: Table) -> Table:
    """`table`, with what the comments above it declare."""
    head = text[: _head_length(text)]
    if _FIELDS.search(head):
        return _plumed(path, text, head, table)
    if suffix(path) == ".xvg" or _GRACE.search(head):
        return _grace(path, text, head, table)
    if konect := _KONECT.match(head):  # from, to, and perhaps a weight and a time
        return replace(table, numbers=table.numbers[:, :3], names=None, declared=konect[1].decode())
    return table
