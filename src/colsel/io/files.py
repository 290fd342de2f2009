"""Open files for reading, and replace them without ever leaving one half-written."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from colsel._base.errors import InputError, SizeError

PathLike: TypeAlias = str | os.PathLike[str]
COMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UNREACHABLE = (FileNotFoundError, PermissionError, IsADirectoryError)
_BANNER_BYTES = 2**12
_BANNERS = {
    ".mtx": rb"(?i)\s*%+matrixmarket",
    ".npy": rb"\x93NUMPY",
    ".mat": rb"MATLAB \d\.\d MAT-file",
    ".parquet": rb"PAR1\x15",
}
# A label, then two pairs such as 3:0.5 that are not times of day.
_LIBSVM = re.compile(rb"^[-+.\deE]+([ \t]+(?!\d\d?:\d\d\s)(\d+|qid):[-+.\deE]+(?!\S)){2}", re.M)
_SYNONYMS = {".mm": ".mtx", ".pq": ".parquet", ".svm": ".libsvm", ".svmlight": ".libsvm"}


def suffix(path: Path) -> str:
    """The ending that gives the file's format, in lower case and before that of a compressor."""
    return uncompressed(path).suffix.lower()


def uncompressed(path: Path) -> Path:
    """`path` without the ending of a compressor."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSORS else path


def open_file(path: Path) -> IO[bytes]:
    """Open a plain or compressed file for reading."""
    return COMPRESSORS.get(path.suffix.lower(), open)(path, "rb")


def file_format(path: Path) -> str:
    """The format's usual ending: by the file's banner, or else its name, or else its lines."""
    head = b""
    if path.is_file():  # a pipe can be read only once
        with reading(path, "a file"), open_file(path) as file:
            head = file.read(_BANNER_BYTES).removeprefix(codecs.BOM_UTF8)
    for ending, banner in _BANNERS.items():
        if re.match(banner, head):
            return ending
    if _LIBSVM.search(head) and suffix(path) not in (".csv", ".tsv"):
        return ".libsvm"
    return _SYNONYMS.get(suffix(path), suffix(path))


def read_text_bytes(path: Path) -> bytes:
    """The bytes of a plain or compressed text file, in which a line feed ends each line."""
    with open_file(path) as file:
        text = file.read().removeprefix(codecs.BOM_UTF8)
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn a library's complaint about a damaged file into an `InputError` that names it."""
    try:
        yield
    except (InputError, SizeError, ImportError, *_UNREACHABLE):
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
