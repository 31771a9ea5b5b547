"""The ``mcp-gym`` command. Heavy imports wait until a command runs, so that help is instant."""

import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

import click

from evaluators.cli.commands import CommandError, group
from evaluators.cli.modules import OUR_PACKAGES

_STATUS_OF_ERROR = 2
_STATUS_OF_INTERRUPT = 130
_INDENT = "    "
#: What our own code raises for bad input, with a message that names the cause.
_INPUT_ERRORS = (ValueError, TypeError, ImportError, OSError)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Statuses 0 and 1 never stand for a crash."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not turn a verdict into an error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = group.main(arguments, "mcp-gym", standalone_mode=False)
            return int(status or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        _print_line("error", error.format_message())
    except click.Abort:
        _print_line("error", "interrupted")
        return _STATUS_OF_INTERRUPT
    except CommandError as wrapper:
        if os.environ.get("MCP_GYM_DEBUG"):
            traceback.print_exception(wrapper.error)
        _print_line("error", _explained(wrapper.error))
    return _STATUS_OF_ERROR


def _explained(error: BaseException) -> str:
    """Our own errors, and those about a file, speak for themselves. Any other needs its place."""
    notes = [note.splitlines()[0] for note in getattr(error, "__notes__", ()) if note]
    message = " ".join([str(error), *notes])
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package in OUR_PACKAGES and isinstance(error, _INPUT_ERRORS) and str(error):
        return message
    if isinstance(error, OSError) and error.filename:
        return message
    place = f"{Path(frame.f_code.co_filename).name}, line {line}"
    return f"{type(error).__name__}: {message} (in {place}; MCP_GYM_DEBUG=1 shows the traceback)"


def _show_warning(message: Warning | str, *details: object, **more_details: object) -> None:
    _print_line("warning", str(message))


def _print_line(kind: str, message: str) -> None:
    """Print a message to stderr, with nothing in it that a terminal would obey.

    It is one line, but for any code that it shows, which stays indented below it.
    """
    prose, *code = click.unstyle(message).strip().split("\n" + _INDENT)
    lines = [f"mcp-gym: {kind}: {' '.join(prose.split())}", *(_INDENT + line for line in code)]
    for line in lines:
        print("".join(letter if letter.isprintable() else "?" for letter in line), file=sys.stderr)
