"""Where a command's results go, and its unfinished work."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from evaluators.cli.arguments import Arguments
from evaluators.collect.journal import Journal
from evaluators.collect.journals import Journals
from evaluators.inference.certificates import Verdict
from evaluators.results.files import check_writable

_STATUS = {None: 0, Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}
_PATIENCE = 5.0  # seconds before a run is worth saving
_Keeper = TypeVar("_Keeper", Journal, Journals)


def protect(arguments: Arguments, *inputs: Any) -> None:
    """Refuse, before any work, outputs that cannot be written or would overwrite another file."""
    taken = {Path(item).resolve() for item in inputs if item}
    for path in filter(None, (arguments["json_path"], arguments.get("html_path"))):
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or an output; choose another name")
        taken.add(path.resolve())
        check_writable(path)


def publish(result: Any, arguments: Arguments) -> int:
    # Files first: a closed pipe must not cost the record.
    try:
        if arguments["json_path"]:
            result.to_json(arguments["json_path"])
        if arguments.get("html_path"):
            result.to_html(arguments["html_path"])
    finally:
        show(result)
    return _STATUS[getattr(result, "verdict", None)]


def show(result: object) -> None:
    """Print. A reader that has had enough, as ``head`` does, changes no exit status."""
    try:
        print(result, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def keeping(kind: type[_Keeper], folder: str | None) -> Iterator[_Keeper]:
    """Keep finished blocks until the results are out; by default, only those of a long run."""
    told = bool(folder)
    if folder and kind(folder).saved_seed() is None:
        print(f"mcp-gym: nothing is saved in {folder}, so this run starts afresh", file=sys.stderr)

    def tell() -> None:
        nonlocal told
        told, note = True, f"if this run stops early, repeat it with --resume {journal.folder}"
        print(f"mcp-gym: {note}", file=sys.stderr)

    default = platformdirs.user_cache_path("mcp-gym") / f"audit-{secrets.token_hex(4)}"
    journal: _Keeper = kind(folder) if folder else kind(default, _PATIENCE, tell)
    try:
        yield journal
    except BaseException as error:
        if not told and journal.has_written:
            if isinstance(error, KeyboardInterrupt):
                tell()
            else:
                journal.discard()
        raise
    journal.discard()
