"""Where a command's results go, and its unfinished work."""

import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar, runtime_checkable

import platformdirs

from evaluators.cli.arguments import Arguments, given
from evaluators.collect.journal import Journal
from evaluators.collect.study_journal import StudyJournal
from evaluators.inference.certificates import Verdict
from evaluators.results.files import StrPath, check_writable

_EXIT_STATUS = {None: 0, Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}
_PATIENCE = 5.0  # seconds before a run is worth saving
_AnyJournal = TypeVar("_AnyJournal", Journal, StudyJournal)


class _Result(Protocol):
    def to_json(self, path: StrPath) -> str: ...


@runtime_checkable
class _HasPage(Protocol):
    def to_html(self, path: StrPath) -> str: ...


def check_outputs(arguments: Arguments, inputs: Iterable[StrPath | None]) -> None:
    """Refuse, before any work, outputs that cannot be written or would overwrite an input."""
    taken = {Path(path).resolve() for path in inputs if path}
    for path in given(arguments, "json_path", "html_path").values():
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or an output; choose another name")
        taken.add(path.resolve())
        check_writable(path)


def publish(result: _Result, arguments: Arguments) -> int:
    """Write the files that were asked for, print the result, and return the exit status."""
    # Files first, so that a closed pipe cannot cost the record, nor a full disk the report.
    try:
        if arguments["json_path"]:
            result.to_json(arguments["json_path"])
        if isinstance(result, _HasPage) and arguments["html_path"]:
            result.to_html(arguments["html_path"])
    finally:
        show(result)
    return _EXIT_STATUS[getattr(result, "verdict", None)]


def show(result: object) -> None:
    """Print. A reader that has had enough, as ``head`` does, changes no exit status."""
    try:
        print(result, flush=True)
    except BrokenPipeError:
        # Python flushes again when it exits, and would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def notify(message: str) -> None:
    """Print something that is no part of the result."""
    print(f"mcp-gym: {message}", file=sys.stderr)


@contextmanager
def resumable(kind: type[_AnyJournal], folder: str | None) -> Iterator[_AnyJournal]:
    """A journal that keeps finished blocks until the results are out.

    With no ``folder`` it is in the user's cache, and only a long run writes to it.
    """
    user_knows_folder = bool(folder)

    def announce() -> None:
        nonlocal user_knows_folder
        user_knows_folder = True
        notify(f"if this run stops early, repeat it with --resume {journal.folder}")

    journal: _AnyJournal
    if folder:
        journal = kind(folder)
        if journal.saved_seed() is None:
            notify(f"nothing is saved in {folder}, so this run starts afresh")
    else:
        in_cache = platformdirs.user_cache_path("mcp-gym") / f"audit-{secrets.token_hex(4)}"
        journal = kind(in_cache, _PATIENCE, announce)
    try:
        yield journal
    except BaseException as error:
        # A short run writes its blocks when it is stopped. After an error they are of no use.
        if journal.has_written and not user_knows_folder:
            if isinstance(error, KeyboardInterrupt):
                announce()
            else:
                journal.discard()
        raise
    journal.discard()
