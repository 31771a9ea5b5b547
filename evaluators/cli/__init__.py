"""The ``mcp-gym`` command. Heavy imports wait until a command runs, so that help is instant."""

import os
import sys
import traceback
import warnings
from collections.abc import Sequence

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
        if isinstance(error, ValueError | TypeError | OSError | ImportError):
            _say("error", str(error))
        else:
            _say("error", f"{error!r}; set MCP_GYM_DEBUG=1 for the traceback")
    return _ERROR


def _say(kind: str, message: str) -> None:
    line = "".join(c if c.isprintable() else "?" for c in " ".join(message.split()))
    print(f"mcp-gym: {kind}: {line}", file=sys.stderr)
