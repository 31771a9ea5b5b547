"""Limits and error messages shared by the readers of an agent's files."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MIB = 1 << 20


class Refusal(ValueError):
    """A file is not loaded, and the message already says why and what to do."""


class Untrusted(Refusal):
    """A file cannot be loaded without running code of its choosing."""

    def __init__(self, what: str, needs: str) -> None:
        super().__init__(what, needs)

    def __str__(self) -> str:
        what, needs = self.args
        return (
            f"{what} needs {brief(needs)}, and loading that could run code from the file; "
            "if you trust its author, pass trust=True (--trust)"
        )


def brief(text: object) -> str:
    """Text taken from a file or another library, as one short printable line."""
    printable = "".join(char if char.isprintable() else " " for char in str(text)[:2000])
    return textwrap.shorten(printable, 300, placeholder=" ...")


@contextmanager
def reading(what: object, remedy: str = "copy or save it again") -> Iterator[None]:
    """Turn whatever a parser raises on bad input into one line that names the file."""
    try:
        yield
    except (Refusal, ImportError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = brief(f"{type(error).__name__}: {error}")
        raise Refusal(f"{what} is damaged or unsupported ({cause}); {remedy}") from error


def limit(what: object, amount: int, most: int, unit: str) -> None:
    if amount > most:
        raise Refusal(
            f"{what} is over the limit of {most:,} {unit}; check that it is the right file, "
            "or load the model with Stable-Baselines3 and pass that instead"
        )


class Budget:
    """A limit on a running total, since references let a small file describe a huge value."""

    def __init__(self, what: object, most: int, unit: str) -> None:
        self._what, self._most, self._unit = what, most, unit
        self._spent = 0

    def spend(self, amount: int = 1) -> None:
        self._spent += amount
        limit(self._what, self._spent, self._most, self._unit)


def read_file(path: Path, most: int) -> bytes:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file; check the path")
    limit(path, path.stat().st_size, most, "bytes")
    return path.read_bytes()
