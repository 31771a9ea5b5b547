"""From the text on a command line to the library's arguments."""

import ast
import importlib
import importlib.util
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.data.tails import NoisyCosts, SubExponential, SubGaussian
from evaluators.evaluator import RiskEvaluator
from evaluators.measures.base import Measure, parse
from evaluators.policies.forms import is_agent

Arguments = dict[str, Any]
_PASSED_ON = (
    *("cap", "cost_range", "total_range", "confidence", "side", "method", "model"),
    *("truncation", "max_steps", "tail_resets", "n_envs", "workers"),
)


def given(arguments: Arguments, *names: str) -> Arguments:
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def literal(text: str | None) -> Any:
    """A Python literal, or else the text itself."""
    try:
        return text and ast.literal_eval(text)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        return text


def _assignments(option: str, form: str, texts: Sequence[str]) -> list[tuple[str, Any]]:
    pairs = [text.partition("=") for text in texts]
    for name, sign, _ in pairs:
        if not (name and sign):
            raise ValueError(f"{option} takes {form}, got {name + sign!r}")
    return [(name.strip(), literal(value.strip())) for name, _, value in pairs]


def limits(arguments: Arguments) -> dict[Measure, float] | None:
    pairs = _assignments("--limit", "MEASURE=VALUE, such as cvar:0.95=12", arguments["limits"])
    found = {parse(name): value for name, value in pairs}
    if len(found) < len(pairs):
        raise ValueError("--limit names one measure twice; keep one")
    return found or None


def tail(arguments: Arguments) -> SubExponential | NoisyCosts | None:
    sigma, pair, means = map(arguments.get, ("sub_gaussian", "sub_exponential", "step_means"))
    if sigma is not None and pair:
        raise ValueError("give --sub-gaussian or --sub-exponential, not both")
    noise = SubExponential(*pair) if pair else None if sigma is None else SubGaussian(sigma)
    if means and not noise:
        raise ValueError("--step-means needs --sub-gaussian or --sub-exponential for the noise")
    return NoisyCosts(means, noise) if means and noise else noise


def _module(name: str) -> Any:
    """A module by name, or by the path of its file. The current folder is searched first."""
    path = Path(name)
    folder = str(path.parent.resolve() if path.suffix == ".py" else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    return importlib.import_module(path.stem if path.suffix == ".py" else name)


def imported(option: str, spec: str) -> Any:
    module, _, name = spec.rpartition(":")
    if not module:
        raise ValueError(f"{option} is {spec!r}: no such file, and not of the form MODULE:FUNCTION")
    try:
        return getattr(_module(module), name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise ValueError(f"cannot load {option} {spec!r}: {error}") from None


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
    if not (path.exists() or Path(f"{spec}.zip").exists()):
        return imported("--policy", spec)
    from evaluators.sb3 import load_agent

    options = given(arguments, "normalizer", "frame_stack", "wrapped", "trust")
    if options.get("normalizer", "").lower() in ("none", "false"):
        options["normalizer"] = False
    return load_agent(spec, **options)


def _table(data: Any) -> Any:
    return {int(state): row for state, row in data.items()} if isinstance(data, dict) else data


def env(spec: str) -> Any:
    """An id, with its module imported, or a function that builds the env."""
    module, _, name = spec.rpartition(":")
    if not module:
        return spec
    factory = getattr(_module(module), name, None)
    return (
        factory
        if callable(factory)
        else f"{Path(module).stem}:{name}"
        if module.endswith(".py")
        else spec
    )


def evaluator(arguments: Arguments, policies: Sequence[Any]) -> RiskEvaluator:
    agents = [item for item in policies if is_agent(item)]
    gamma, cost = literal(arguments["gamma"]), arguments["cost"] or "reward"
    if gamma == "agent":
        gammas = {agent.gamma for agent in agents}
        if len(gammas) != 1 or None in gammas:
            raise ValueError("--gamma agent needs saved agents that were trained with one discount")
        (gamma,) = gammas
    if ":" in cost and not cost.startswith("info:"):
        cost = imported("--cost", cost)
    if any(agent.env_kwargs != agents[0].env_kwargs for agent in agents):
        raise ValueError("the agents were trained with different env arguments; audit each alone")
    stated = _assignments("--env-kwargs", "KEY=VALUE", arguments["env_kwargs"])
    options = given(arguments, *_PASSED_ON)
    if arguments.get("scheduler"):
        options["workers"] = _dask_client(arguments["scheduler"])
    return RiskEvaluator(
        env(arguments["env_id"]),
        arguments["measures"] or None,
        gamma=gamma,
        horizon=literal(arguments["horizon"]),
        cost=cost,
        tail=tail(arguments),
        env_kwargs={**(agents[0].env_kwargs if agents else {}), **dict(stated)},
        **options,
    )


def _dask_client(address: str) -> Any:
    if importlib.util.find_spec("distributed") is None:
        raise ImportError("--scheduler needs Dask; install mcp-gym with the [dask] extra")
    import click
    from distributed import Client

    return click.get_current_context().with_resource(Client(address, set_as_default=False))
