"""Loading the policy that a command line names."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evaluators.cli.arguments import Arguments, given
from evaluators.cli.modules import import_object
from evaluators.policies.foreign import is_onnx, refuse_foreign
from evaluators.policies.forms import PolicyLike, is_jax_policy, open_onnx
from evaluators.policies.stages import to_plain

if TYPE_CHECKING:
    from evaluators.policies.sb3.agent import Agent

TABLE_SUFFIXES = (".json", ".npy")
AGENT_SUFFIXES = (".zip", ".onnx")


def load_policies(specs: Sequence[str | None], arguments: Arguments) -> list[PolicyLike]:
    """The policies of one command. ``arguments`` has the options of its saved agents."""
    options = _agent_options(arguments)
    agents = [spec for spec in specs if spec is not None and _is_saved_agent(spec)]
    prepares_observations = options.get("normalizer") or options.get("frame_stack", 1) != 1
    if prepares_observations and not agents:
        raise ValueError(
            "--normalizer and --frame-stack are for saved SB3 agents, and any other policy would "
            "run without them; build them into the policy, as it is deployed"
        )
    if "normalizer" in options and len(agents) > 1:
        for spec in agents:
            _refuse_anothers_normalizer(spec, options)
    return [load_policy(spec, arguments) for spec in specs]


def load_policy(spec: str | None, arguments: Arguments) -> PolicyLike:
    """The policy behind a ``--policy``. ``arguments`` has the options of a saved agent."""
    if spec is None or spec == "random":
        return spec
    path = Path(spec)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _load_table(path)
    if is_onnx(path):
        return open_onnx(path)
    if not _is_saved_agent(spec):
        return _import_policy(spec)
    return _load_agent(spec, _agent_options(arguments))


def _is_saved_agent(spec: str) -> bool:
    path = Path(spec)
    if spec == "random" or path.suffix.lower() in TABLE_SUFFIXES or is_onnx(path):
        return False
    return path.exists() or Path(f"{spec}.zip").exists()


def _agent_options(arguments: Arguments) -> Arguments:
    options = given(arguments, "normalizer", "frame_stack", "wrapped", "trust")
    if options.get("normalizer", "").lower() in ("none", "false"):
        options["normalizer"] = False
    return options


def _load_agent(spec: str, options: Arguments) -> "Agent":
    refuse_foreign(Path(spec))  # before the import, since SB3 need not be installed
    from evaluators.sb3 import load_agent

    return load_agent(spec, **options)


def _refuse_anothers_normalizer(spec: str, options: Arguments) -> None:
    """``--normalizer`` reaches every agent, and would cripple one that it is not meant for."""
    try:
        alone = _load_agent(spec, options | {"normalizer": None})
    except ValueError:  # it needs the option
        return
    if not (alone.normalized or alone.trained_on_raw_observations):
        return
    as_given = _load_agent(spec, options)
    if list(map(to_plain, as_given.stages)) != list(map(to_plain, alone.stages)):
        raise ValueError(
            f"--normalizer applies to every agent, but {spec} was trained with another or with "
            "none; leave it out, and put each agent's normaliser beside its zip"
        )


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


def _import_policy(spec: str) -> PolicyLike:
    imported = import_object("--policy", spec)
    if is_jax_policy(imported):
        imported.name = spec  # and not that of the bare function, which a replay could not run
    policy: PolicyLike = imported
    return policy
