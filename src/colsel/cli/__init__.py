"""The `colsel` command.

Each module here whose name has no leading underscore is one subcommand: it defines a click
`command`, and imports NumPy and the rest of colsel only inside that function.
"""

import importlib
import io
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from colsel._base.errors import InputError, NumericalError

_FLAGS = {
    "largest_component()": "--largest-component",
    "reversibilize=True": "--reversibilize",
    "reversible=True": "--reversible",
    "reversible=False": "--no-reversible",
    'minus_one="missing"': "--minus-one missing",
    'minus_one="state"': "--minus-one state",
    "Chain.from_transition_matrix": "--as probabilities",
    "Chain.from_rates": "--as rates",
    'cx(A, k, axis=0, method="maxvol")': "colsel cx --rows --method maxvol",
}
"""The library's ways out of an error, and the flags that do the same."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(
            found.name for found in pkgutil.iter_modules(__path__) if found.name[0] != "_"
        )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command

    def main(  # type: ignore[override]
        self, args: Sequence[str] | None = None, prog_name: str | None = None, **extra: Any
    ) -> Any:
        """Run a command, and end any failure with one line and a nonzero exit."""
        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack ε, or a user's names
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: _say("Warning", message)
                sys.exit(super().main(args, prog_name or "colsel", standalone_mode=False, **extra))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            _fail(error.format_message(), error.exit_code)
        except click.Abort:
            _fail("interrupted", 130)
        except (InputError, NumericalError, MemoryError, ImportError) as error:
            _fail(_with_flags(str(error) or "out of memory"))
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except Exception as error:
            if os.environ.get("COLSEL_TRACEBACK"):
                raise
            _fail(f"{type(error).__name__}: {error} (COLSEL_TRACEBACK=1 shows where)")


def _with_flags(message: str) -> str:
    """A message of the library's, with the flag beside each keyword that it advises."""
    for spelling, flag in _FLAGS.items():
        message = message.replace(spelling, f"{spelling} ({flag})")
    return re.sub(r"^give k (\(.*\)), tol", r"give -k \1, --tol", message)


def _say(kind: str, message: object) -> None:
    click.echo(f"{kind}: {' '.join(str(message).split())}", err=True)


def _fail(message: str, status: int = 1) -> NoReturn:
    _say("Error", message)
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="colsel")
def main() -> None:
    """Pick the few columns, points or states that stand for all the rest."""
