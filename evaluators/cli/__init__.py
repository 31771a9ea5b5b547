"""The ``mcp-gym`` command. Heavy imports wait until a command runs, so that help is instant."""

import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

import click

from evaluators.cli.commands import group

_ERROR, _INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Statuses 0 and 1 never stand for a crash."""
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
    except (Exception, SystemExit) as error:  # a user's env or policy may call sys.exit(0)
        if os.environ.get("MCP_GYM_DEBUG"):
            traceback.print_exc()
        _say("error", _explained(error))
    return _ERROR


def _explained(error: BaseException) -> str:
    """Our own errors speak for themselves. Any other also needs its place."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    ours = {"evaluators", "mcp_gym"} & set(Path(frame.filename).parts[-3:-1])
    if isinstance(error, OSError) or (
        ours and isinstance(error, ValueError | TypeError | ImportError)
    ):
        return str(error)
    notes = " ".join(note.splitlines()[0] for note in getattr(error, "__notes__", ()))
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    return (
        f"{type(error).__name__}: {error} {notes} (in {place}; MCP_GYM_DEBUG=1 shows the traceback)"
    )


def _say(kind: str, message: str) -> None:
    line = "".join(c if c.isprintable() else "?" for c in " ".join(click.unstyle(message).split()))
    print(f"mcp-gym: {kind}: {line}", file=sys.stderr)
