"""From the text on a command line to the library's arguments."""

import importlib.util
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.cli import signals
from evaluators.cli.literals import assignments, literal
from evaluators.cli.modules import env, imported
from evaluators.data.tails import NoisyCosts, SubExponential, SubGaussian
from evaluators.evaluator import RiskEvaluator
from evaluators.policies.foreign import is_onnx, refuse_foreign
from evaluators.policies.forms import is_agent, is_jax_policy, open_onnx, shared_env_kwargs

Arguments = dict[str, Any]
_PASSED_ON = (
    *("clip", "confidence", "side", "method", "model"),
    *("truncation", "max_steps", "tail_resets", "n_envs", "workers"),
)


def given(arguments: Arguments, *names: str) -> Arguments:
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def selection(arguments: Arguments) -> dict[str, str]:
    """The values stay text, since the label 1.10 is not the label 1.1."""
    selected = {}
    for text in arguments["select"]:
        column, sign, value = (part.strip() for part in text.partition("="))
        if not sign:
            raise ValueError(f"--select takes COLUMN=VALUE, such as algorithm=ppo, got {text!r}")
        if column in selected:
            raise ValueError(f"--select names the column {column!r} twice; keep one")
        selected[column] = value
    return selected


def tail(arguments: Arguments) -> SubExponential | NoisyCosts | None:
    sigma, pair, means = map(arguments.get, ("sub_gaussian", "sub_exponential", "step_means"))
    if sigma is not None and pair:
        raise ValueError("give --sub-gaussian or --sub-exponential, not both")
    noise = SubExponential(*pair) if pair else None if sigma is None else SubGaussian(sigma)
    if means and not noise:
        raise ValueError("--step-means needs --sub-gaussian or --sub-exponential for the noise")
    return NoisyCosts(means, noise) if means and noise else noise


def policy(spec: str | None, arguments: Arguments) -> Any:
    if spec is None or spec == "random":
        return spec
    path = Path(spec)
    if (suffix := path.suffix.lower()) in (".json", ".npy"):
        try:
            return np.load(path) if suffix == ".npy" else _table(json.loads(path.read_bytes()))
        except (ValueError, EOFError) as error:
            raise ValueError(
                f"{spec} is not a table of actions or probabilities: {error}"
            ) from None
    options = given(arguments, "normalizer", "frame_stack", "wrapped", "trust")
    if options.get("normalizer", "").lower() in ("none", "false"):
        options["normalizer"] = False
    if is_onnx(path):
        if options.get("normalizer") or options.get("frame_stack", 1) != 1:
            raise ValueError(
                f"--normalizer and --frame-stack are for SB3 agents, and {spec} would run without "
                "them; give MODULE:FUNCTION for an env under VecNormalize or VecFrameStack"
            )
        return open_onnx(path)
    if not (path.exists() or Path(f"{spec}.zip").exists()):
        found = imported("--policy", spec)
        if is_jax_policy(found):
            found.name = spec  # and not that of the bare function, which a replay could not run
        return found
    refuse_foreign(path)  # now, since SB3 need not be installed
    from evaluators.sb3 import load_agent

    return load_agent(spec, **options)


def _table(data: Any) -> Any:
    return {int(state): row for state, row in data.items()} if isinstance(data, dict) else data


def evaluator(
    arguments: Arguments, policies: Sequence[Any], scenario: Arguments | None = None
) -> RiskEvaluator:
    """``scenario`` has further arguments for the env."""
    agents = [item for item in policies if is_agent(item)]
    gamma, cost = literal(arguments["gamma"]), arguments["cost"] or "reward"
    if gamma == "agent":
        gammas = {agent.gamma for agent in agents}
        if len(gammas) != 1 or None in gammas:
            raise ValueError("--gamma agent needs saved agents that were trained with one discount")
        (gamma,) = gammas
    stated = assignments("--env-kwargs", "KEY=VALUE", arguments["env_kwargs"])
    options = given(arguments, *_PASSED_ON)
    if arguments.get("scheduler"):
        options["workers"] = _dask_client(arguments["scheduler"])
    built = RiskEvaluator(
        env(arguments["env_id"]),
        signals.measures(arguments),
        gamma=gamma,
        horizon=literal(arguments["horizon"]),
        signals=signals.others(arguments, _source) or None,
        cost=_source(cost),
        tail=tail(arguments),
        env_kwargs=shared_env_kwargs(agents, dict(stated) | (scenario or {})),
        **signals.declarations(arguments),
        **options,
    )
    built.bench.source.reference = arguments["env_id"]
    return built


def _source(text: str) -> Any:
    """A cost or an event: a function, if the text names one."""
    is_function = ":" in text and not text.startswith("info:")
    return imported("a cost or an event", text) if is_function else text


def _dask_client(address: str) -> Any:
    if importlib.util.find_spec("distributed") is None:
        raise ImportError("--scheduler needs Dask; install mcp-gym with the [dask] extra")
    import click
    from distributed import Client

    return click.get_current_context().with_resource(Client(address, set_as_default=False))
