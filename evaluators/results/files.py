"""Writing a file whole or not at all, and naming a file by its contents."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

StrPath = str | os.PathLike[str]
#: The file by which the writers to one folder take turns.
LOCK_NAME = ".mcp-gym.lock"
_CHUNK_BYTES = 2**20


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a draft beside ``path``, with its suffix, that replaces it if the block succeeds."""
    final = Path(path).resolve()
    if _is_pipe_or_device(final):
        yield Path(path)
        return
    final.parent.mkdir(parents=True, exist_ok=True)
    draft = final.with_name(f".draft-{secrets.token_hex(6)}{final.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:  # so that a power cut cannot leave an empty file
            os.fsync(file.fileno())
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: StrPath) -> None:
    """Raise now, before any work, if `atomic` could not write this file. Its folder is made."""
    final = Path(path).resolve()
    if final.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file")
    if _is_pipe_or_device(final):
        return
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=final.parent) as probe:
            probe.write(b"0")
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}; choose another place") from error


def write_text(path: StrPath | None, text: str) -> str:
    """Write ``text`` atomically if there is a path, and return it."""
    if path is not None:
        with atomic(path) as draft:
            draft.write_text(text, encoding="utf-8")
    return text


def sha256(path: StrPath) -> str:
    """The SHA-256 of a file's contents, in hexadecimal."""
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def _is_pipe_or_device(path: Path) -> bool:
    """Such a file, as ``/dev/stdout`` is, can be written to but must not be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()
