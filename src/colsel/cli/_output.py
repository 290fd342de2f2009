"""What a command prints, and the files it writes."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from colsel._base.errors import InputError
from colsel.cli._options import Decorator, inputs, notes, option_group

_ENDINGS = {
    "--out": (".npz", ".csv", ".json"),
    "--plot": (".png", ".svg", ".pdf"),
    "--report": (".html", ".htm"),
}


def shorten(items: Iterable[Any], limit: int = 12) -> str:
    """The first few `items`, with commas, and a count of the rest."""
    names = [str(item) for item in items]
    if len(names) > limit:
        names[limit:] = [f"… ({len(names) - limit} more)"]
    return ", ".join(names)


@dataclass(frozen=True)
class Output:
    """Where results go. The paths are checked at once, before any long work."""

    as_json: bool = False
    out: Sequence[Path] = ()
    field: str | None = None
    plot: Path | None = None
    report: Path | None = None

    def __post_init__(self) -> None:
        for option, path in self._paths():
            from colsel.io.files import check_writable

            if path.suffix.lower() not in _ENDINGS[option]:
                raise InputError(f"{option} {path} must end in {' or '.join(_ENDINGS[option])}")
            if check_writable(path).exists() and any(map(path.samefile, inputs())):
                raise InputError(f"{option} {path} would replace the input")
        if self.field and not any(path.suffix.lower() == ".csv" for path in self.out):
            raise InputError("--field chooses what goes into a CSV file: give --out FILE.csv too")

    def _paths(self) -> list[tuple[str, Path]]:
        paths = [("--out", path) for path in self.out]
        if self.plot:
            paths.append(("--plot", self.plot))
        if self.report:
            paths.append(("--report", self.report))
        return paths

    def emit(
        self,
        result: Any,
        summary: str | Sequence[str],
        data: dict[str, Any],
        *,
        plot: Callable[[], Any] | None = None,
        report: Callable[[], str] | None = None,
        table: Any = None,
    ) -> None:
        """Write every file asked for, or none of them; then print `summary` or `data` as JSON.

        `plot` makes a figure and `report` a page of HTML. `table`, a dict of columns, takes
        the place of the result's own rows in a CSV file.
        """
        import json

        from colsel import io
        from colsel.io.export import plain
        from colsel.io.files import replacing

        def as_json() -> str:
            return json.dumps(plain(data | {"notes": notes()}), allow_nan=False)

        with ExitStack() as drafts:
            for option, path in self._paths():
                draft = drafts.enter_context(replacing(path))
                ending = path.suffix.lower()
                if option == "--plot" and plot:
                    from colsel.plots import save_figure

                    save_figure(plot(), draft)
                elif option == "--report" and report:
                    draft.write_text(report(), encoding="utf-8")
                elif ending == ".npz":
                    io.save(result, draft)
                elif ending == ".csv":
                    rows = result if self.field or table is None else table
                    io.export_csv(rows, draft, self.field)
                elif ending == ".json":
                    draft.write_text(as_json() + "\n", encoding="utf-8")
                else:
                    raise InputError(f"this command has no {option}")
        if self.as_json:
            click.echo(as_json())
            return
        lines = [f"Note: {note}" for note in notes()]
        lines += summary.splitlines() if isinstance(summary, str) else summary
        lines += [f"Wrote {path}" for _, path in self._paths()]
        for line in lines:  # names from a file must not reach the terminal as control codes
            click.echo("".join(c if c.isprintable() or c == "\n" else "?" for c in line))


def output_options(*, plot: bool = True, report: bool = False) -> Decorator:
    """Add `--json`, `--out` and `--field`, and `--plot` and `--report` if the command has them."""
    path = click.Path(path_type=Path, dir_okay=False)
    options: list[Decorator] = [
        click.option("--json", "as_json", is_flag=True, help="Print JSON, not the summary."),
        click.option("-o", "--out", type=path, multiple=True, help="Write .npz, .csv or .json."),
        click.option("--field", metavar="NAME", help="The array of the result to write as CSV."),
    ]
    if plot:
        options.append(click.option("--plot", type=path, help="Draw to .png, .svg or .pdf."))
    if report:
        options.append(click.option("--report", type=path, help="Write one self-contained page."))
    return option_group("output", Output, *options)
