"""The ``mcp-gym`` command. Heavy imports wait until a command runs, so that help is instant."""

import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

import click

from evaluators.cli.commands import Failure, group

_ERROR, _INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Statuses 0 and 1 never stand for a crash."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
            return int(group.main(arguments, "mcp-gym", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        _say("error", error.format_message())
    except click.Abort:
        _say("error", "interrupted")
        return _INTERRUPTED
    except Failure as failure:
        if os.environ.get("MCP_GYM_DEBUG"):
            traceback.print_exception(failure.error)
        _say("error", _explained(failure.error))
    return _ERROR


def _explained(error: BaseException) -> str:
    """Our own errors, and those about a file, speak for themselves. Any other needs its place."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = {"evaluators", "mcp_gym"} & set(Path(frame.filename).parts[-4:-1])
    notes = [note.splitlines()[0] for note in getattr(error, "__notes__", ()) if note]
    message = " ".join([str(error), *notes])
    if is_ours and isinstance(error, ValueError | TypeError | ImportError | OSError) and str(error):
        return message
    if isinstance(error, OSError) and error.filename:
        return message
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    return f"{type(error).__name__}: {message} (in {place}; MCP_GYM_DEBUG=1 shows the traceback)"


def _say(kind: str, message: str) -> None:
    line = "".join(c if c.isprintable() else "?" for c in " ".join(click.unstyle(message).split()))
    print(f"mcp-gym: {kind}: {line}", file=sys.stderr)
