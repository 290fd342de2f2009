"""One self-contained HTML page of text, tables and figures."""

import base64
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2

from colsel._base.estimate import describe
from colsel.io.files import PathLike, replacing
from colsel.plots.figures import as_png


@dataclass(frozen=True)
class Section:
    """A `heading`, then paragraphs of `text`, a `table` and `figures`.

    `table` is a dict of columns or a DataFrame. All text is shown as text, never as markup.
    """

    heading: str
    text: str | Sequence[str] = ()
    table: Any = None
    figures: Sequence[Any] = ()


def _cell(value: Any) -> tuple[str, bool]:
    """The text of a cell, and whether it is a number."""
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float):
        return describe(value), True
    return "" if value is None else str(value), isinstance(value, int)


def _prepare(section: Section) -> dict[str, Any]:
    columns = {} if section.table is None else dict(section.table.items())
    rows = [[_cell(value) for value in row] for row in zip(*columns.values(), strict=True)]
    return {
        "heading": section.heading,
        "paragraphs": [section.text] if isinstance(section.text, str) else section.text,
        "names": list(zip(columns, (number for _, number in rows[0]), strict=True)) if rows else [],
        "rows": rows,
        "images": [
            (base64.b64encode(as_png(figure)).decode(), round(88 * figure.get_figwidth()))
            for figure in section.figures
        ],
    }


@functools.cache
def _template() -> jinja2.Template:
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def render_page(title: str, sections: Sequence[Section]) -> str:
    """The HTML of a page that loads nothing and runs no script.

    Examples:
        >>> "a &lt; b" in render_page("Notes", [Section("Order", "a < b")])
        True
    """
    return _template().render(title=title, sections=[_prepare(section) for section in sections])


def save_page(html: str, path: PathLike) -> None:
    """Write a page, replacing an earlier file only whole.

    Examples:
        >>> import pathlib, tempfile
        >>> save_page(render_page("Notes", []), pathlib.Path(tempfile.mkdtemp(), "notes.html"))
    """
    with replacing(path) as draft:
        draft.write_text(html, encoding="utf-8")
