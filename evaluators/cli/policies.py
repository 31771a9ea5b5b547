"""Loading the policy that a command line names."""

import json
from pathlib import Path

import numpy as np

from evaluators.cli.arguments import Arguments, given
from evaluators.cli.modules import import_object
from evaluators.policies.foreign import is_onnx, refuse_foreign
from evaluators.policies.forms import PolicyLike, is_jax_policy, open_onnx

TABLE_SUFFIXES = (".json", ".npy")
AGENT_SUFFIXES = (".zip", ".onnx")


def load_policy(spec: str | None, arguments: Arguments) -> PolicyLike:
    """The policy behind a ``--policy``. ``arguments`` has the options of a saved agent."""
    if spec is None or spec == "random":
        return spec
    path = Path(spec)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _load_table(path)
    options = given(arguments, "normalizer", "frame_stack", "wrapped", "trust")
    if options.get("normalizer", "").lower() in ("none", "false"):
        options["normalizer"] = False
    if is_onnx(path):
        return _load_onnx(path, options)
    if not (path.exists() or Path(f"{spec}.zip").exists()):
        return _import_policy(spec)
    refuse_foreign(path)  # before the import, since SB3 need not be installed
    from evaluators.sb3 import load_agent

    return load_agent(spec, **options)


def _load_table(path: Path) -> PolicyLike:
    try:
        if path.suffix.lower() == ".npy":
            table: PolicyLike = np.load(path)
        else:
            table = json.loads(path.read_bytes())
        if isinstance(table, dict):  # JSON's keys are text
            return {int(state): row for state, row in table.items()}
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a table of actions or probabilities: {error}") from None
    return table


def _load_onnx(path: Path, options: Arguments) -> PolicyLike:
    if options.get("normalizer") or options.get("frame_stack", 1) != 1:
        raise ValueError(
            f"--normalizer and --frame-stack are for SB3 agents, and {path} would run without "
            "them; give MODULE:FUNCTION for an env under VecNormalize or VecFrameStack"
        )
    model: PolicyLike = open_onnx(path)
    return model


def _import_policy(spec: str) -> PolicyLike:
    imported = import_object("--policy", spec)
    if is_jax_policy(imported):
        imported.name = spec  # and not that of the bare function, which a replay could not run
    policy: PolicyLike = imported
    return policy
