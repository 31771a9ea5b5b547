"""Opening a file within the limits on a log, and naming it when a library cannot read it."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

import pyarrow as pa
from bs4.dammit import UnicodeDammit

from evaluators.logs import limits

_LONGEST_REASON = 200  # characters of a library's own message


class _Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


@contextmanager
def _open_zip(path: Path) -> Iterator[_Stream]:
    with zipfile.ZipFile(path) as archive, archive.open(_only(archive.namelist())) as stream:
        yield stream


@contextmanager
def _open_tar(path: Path) -> Iterator[_Stream]:
    with tarfile.open(path) as archive:
        stream = archive.extractfile(_only(archive.getnames()))
        if stream is None:
            raise ValueError("it holds only a folder")
        yield stream


def _only(members: list[str]) -> str:
    if len(members) != 1:
        raise ValueError(f"it holds {len(members)} files, and a log is one")
    return members[0]


_UNPACKERS: dict[str, Callable[[Path], AbstractContextManager[_Stream]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
    ".tar": _open_tar,
}


def format_suffix(path: Path) -> str:
    """The suffix that gives a file's format, such as ``.csv`` for ``log.CSV.gz``."""
    if path.suffix.lower() in _UNPACKERS:
        path = path.with_suffix("")
    return path.suffix.lower()


def read_utf8(path: Path) -> bytes:
    """The contents of a text file in UTF-8, unpacked if its suffix says so."""
    size = path.stat().st_size
    limits.check_size(str(path), size, limits.MAX_TEXT_BYTES, "bytes")
    most = max(size, limits.MAX_UNPACKED_BYTES)
    with reading(path, "a file"), _open(path) as stream:
        data = stream.read(most + 1)
    limits.check_size(str(path), len(data), most, "bytes unpacked")
    if not data.isascii():  # ASCII is UTF-8 already, which spares most large logs two copies
        text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        data = text.encode()
    if b"\0" in data:
        raise ValueError(
            f"{path} is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark; save it "
            "as CSV, or give it the suffix of its format, such as .xlsx, .parquet or .csv.gz"
        )
    return data


def _open(path: Path) -> AbstractContextManager[_Stream]:
    if format_suffix(path) == ".tar":  # tarfile itself unpacks .tar.gz and the like
        return _open_tar(path)
    unpack = _UNPACKERS.get(path.suffix.lower())
    return unpack(path) if unpack else path.open("rb")


def check_unpacked_size(path: Path, most: int) -> None:
    """Refuse a zip archive, such as a workbook, that would unpack to more than ``most`` bytes."""
    with reading(path, "an archive"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check_size(str(path), size, most, "bytes unpacked")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever error a library raises on a damaged file into one line that names the file."""
    try:
        yield
    except Exception as error:
        first_line, _, _ = str(error).partition("\n")
        raise ValueError(
            f"{path} cannot be read as {kind} ({first_line[:_LONGEST_REASON]}); correct it, or "
            "save it again"
        ) from error
