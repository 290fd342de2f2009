"""Open files for reading, and replace them without ever leaving one half-written."""

import codecs
import gzip
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from colsel._base.errors import InputError, SizeError

PathLike: TypeAlias = str | os.PathLike[str]
ENCODING = "utf-8-sig"


def suffix(path: Path) -> str:
    """The ending that gives the file's format, in lower case and before any `.gz`."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]


def is_gzipped(path: Path) -> bool:
    """Whether the file's name says that it is compressed."""
    return path.suffix.lower() == ".gz"


def open_file(path: Path, mode: str = "rb") -> IO[Any]:
    """Open a plain or gzipped file, as bytes (`"rb"`) or as UTF-8 text (`"rt"`)."""
    opener: Any = gzip.open if is_gzipped(path) else open
    return opener(path, mode, encoding=ENCODING if "t" in mode else None)


def read_text_bytes(path: Path) -> bytes:
    """The bytes of a plain or gzipped text file, in which a line feed ends each line."""
    with open_file(path) as file:
        text = file.read().removeprefix(codecs.BOM_UTF8)
    return text if b"\n" in text else text.replace(b"\r", b"\n")


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn a library's complaint about a damaged file into an `InputError` that names it."""
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError, IsADirectoryError, SizeError):
        raise
    except MemoryError as error:
        raise SizeError(
            f"{path} does not fit in memory ({error}): check its header, or use a larger machine"
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text (it has the byte {error.object[error.start]:#04x}): "
            "save it as UTF-8, or give it the ending of its format"
        ) from error
    except ImportError:
        raise
    except Exception as error:  # damaged bytes make the libraries' readers raise almost anything
        raise InputError(f"{path} cannot be read as {what}: {error}") from error


def check_writable(path: PathLike) -> Path:
    """The file that writing to `path` would replace, if its folder allows that."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not os.access(target.parent, os.W_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        raise InputError(f"cannot write {path}: permission denied")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same ending, which becomes `path` if all goes well."""
    target = check_writable(path)
    draft = target.with_name(f".colsel-{os.urandom(6).hex()}{Path(path).suffix}")
    try:
        yield draft
        with open(draft, "rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
