"""The errors and the limits that the readers of an agent's files share."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MIB = 2**20
_MOST_SCANNED = 2000  # characters of a text that may be huge
_MOST_QUOTED = 300


class Refusal(ValueError):
    """A file is not loaded, and the message already says why and what to do."""


class Untrusted(Refusal):
    """A file cannot be loaded without running code of its choosing."""

    def __init__(self, what: str, needs: str) -> None:
        super().__init__(what, needs)  # as they are, so that the error survives pickling

    def __str__(self) -> str:
        what, needs = self.args
        return (
            f"{what} needs {one_line(needs)}, and loading that could run code from the file; "
            "if you trust its author, pass trust=True (--trust)"
        )


def one_line(text: object) -> str:
    """Text taken from a file or another library, as one short printable line."""
    opening = str(text)[:_MOST_SCANNED]
    printable = "".join(char if char.isprintable() else " " for char in opening)
    return textwrap.shorten(printable, _MOST_QUOTED, placeholder=" ...")


@contextmanager
def reading(what: str | Path, remedy: str = "copy or save it again") -> Iterator[None]:
    """Turn whatever a parser raises on bad input into one line that names the file."""
    try:
        yield
    except (Refusal, ImportError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = one_line(f"{type(error).__name__}: {error}")
        raise Refusal(f"{what} is damaged or unsupported ({cause}); {remedy}") from error


def check_limit(what: str | Path, amount: int, most: int, unit: str) -> None:
    if amount > most:
        raise Refusal(
            f"{what} is over the limit of {most:,} {unit}; check that it is the right file, "
            "or load the model with Stable-Baselines3 and pass that instead"
        )


class Budget:
    """A limit on a running total, since references let a small file describe a huge value."""

    def __init__(self, what: str | Path, most: int, unit: str) -> None:
        self._what = what
        self._most = most
        self._unit = unit
        self._spent = 0

    def spend(self, amount: int = 1) -> None:
        self._spent += amount
        check_limit(self._what, self._spent, self._most, self._unit)


def read_file(path: Path, most: int) -> bytes:
    """The contents of a file of at most ``most`` bytes."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file; check the path")
    check_limit(path, path.stat().st_size, most, "bytes")
    return path.read_bytes()
