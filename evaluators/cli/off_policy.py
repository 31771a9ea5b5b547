"""From the options that judge one policy by another's log, to those of `read_log`."""

from pathlib import Path
from typing import Any

from evaluators.cli import arguments as read
from evaluators.cli.arguments import Arguments, given
from evaluators.logs.off_policy import LOGARITHM
from evaluators.seeding.seeds import resolved

_POLICY_FILES = (".json", ".npy", ".zip", ".onnx")


def options(arguments: Arguments) -> Arguments:
    found = given(arguments, "max_ratio", "deterministic", "seed")
    for name in ("observation", "action"):
        if columns := arguments[name]:
            found[name] = columns if len(columns) > 1 else columns[0]
    for name, spec in given(arguments, "behaviour", "target").items():
        found[name] = _policy(spec, arguments) if is_policy(spec) else spec
        found["seed"] = resolved(found.get("seed"))  # now, since the log may be read twice
    return found


def is_policy(spec: str) -> bool:
    """Whether the text names a file, a folder or some code, and not a column."""
    if spec.startswith((LOGARITHM, "info:")):
        return False
    is_path = "/" in spec and Path(spec).exists()
    return is_path or ":" in spec or Path(spec).suffix.lower() in _POLICY_FILES


def policy_files(arguments: Arguments) -> list[str]:
    return [spec for spec in given(arguments, "behaviour", "target").values() if is_policy(spec)]


def _policy(spec: str, arguments: Arguments) -> Any:
    if spec.lower().endswith(".onnx"):
        raise ValueError(f"{spec} gives no probabilities of actions; put them in a column")
    return read.policy(spec, arguments)
