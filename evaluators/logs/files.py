"""Opening a file within the limits on a log, and naming it when a library cannot read it."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bs4.dammit import UnicodeDammit
from pandas.io.common import get_handle  # type: ignore[import-not-found]

from evaluators.logs.options import MAX_TEXT_BYTES, MAX_UNPACKED_BYTES, check_size


def read_utf8(path: Path) -> bytes:
    """A text file, unpacked if its suffix says so, in UTF-8."""
    size = path.stat().st_size
    check_size(str(path), size, MAX_TEXT_BYTES, "bytes")
    most = max(size, MAX_UNPACKED_BYTES)
    with readable(path, "a file"), get_handle(path, "rb", compression="infer", is_text=False) as f:
        data: bytes = f.handle.read(most + 1)
    check_size(str(path), len(data), most, "bytes unpacked")
    if not data.isascii():  # spares most large logs two copies
        text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        data = text.encode()
    if b"\0" in data:
        raise ValueError(
            f"{path} is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark; save it "
            "as CSV, or give it the suffix of its format, such as .xlsx, .parquet or .csv.gz"
        )
    return data


def check_archive(path: Path, most: int) -> None:
    """Refuse a zip archive, such as a workbook, that would unpack to more than ``most`` bytes."""
    with readable(path, "an archive"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_size(str(path), size, most, "bytes unpacked")


@contextmanager
def readable(path: Path, kind: str) -> Iterator[None]:
    """Around a library's call, which reports a damaged file with whatever error it meets."""
    try:
        yield
    except Exception as error:
        reason = str(error).partition("\n")[0][:200]
        raise ValueError(
            f"{path} cannot be read as {kind} ({reason}); correct it, or save it again"
        ) from error
