"""Where a sample came from, as plain data: enough to rebuild the evaluator, if possible.

The keys here are stored in records, and in the headers of journals.
"""

import hashlib
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from evaluators.collect.problem import Problem
from evaluators.data.declarations import Declarations
from evaluators.data.sample import Kind
from evaluators.data.signals import Signal, When
from evaluators.data.tails import NoisyCosts, SubExponential
from evaluators.inference.panel import Panel
from evaluators.inference.request import Request
from evaluators.policies.introspection import function_name
from evaluators.simulators.source import Source
from mcp_gym.resets import FixedHorizon, Geometric

#: The key of a note that stands for an argument which JSON cannot hold.
OPAQUE = "not_recorded"
_LARGEST_ARRAY = 100_000  # numbers; a larger one is recorded by its hash
#: The dataclasses that a record may name. Nothing else is ever built from one.
_CLASSES: dict[str, Any] = {
    kind.__name__: kind for kind in (FixedHorizon, Geometric, NoisyCosts, SubExponential)
}


def of_problem(source: Source, problem: Problem, *, has_main: bool) -> dict[str, Any]:
    """The env and the evaluator's settings.

    If it ``has_main``, the first signal came from ``cost=`` and the arguments beside that.
    """
    given = problem.settings
    signals = dict(given.signals)
    arguments: dict[str, object] = {}
    if has_main:
        main = signals.pop(next(iter(signals)))
        arguments = {"cost": main.source or "reward", **vars(main.declared)}
    if signals:
        arguments["signals"] = {name: _of_signal(signal) for name, signal in signals.items()}
    settings = {
        "gamma": given.gamma,
        "horizon": given.horizon,
        **arguments,
        "reset_policy": given.reset_policy,
        "truncation": given.truncation,
        "max_steps": given.max_steps,
        "model": given.model,
        "n_envs": given.n_envs,
    }
    env_id = source.env_id
    if problem.profile.is_jax and source.reference:
        env_id = source.reference
    env = {"name": problem.profile.name, "id": env_id, "kwargs": plain(source.kwargs)}
    return {"env": env, "settings": plain(settings)}


def of_panel(panel: Panel) -> dict[str, Any]:
    """What was asked of each signal."""
    first, *others = panel.asked
    found = _of_request(panel.asked[first])
    if others:
        found["other_signals"] = {name: _of_request(panel.asked[name]) for name in others}
    return found


def _of_request(request: Request) -> dict[str, Any]:
    return {
        "measures": [measure.key for measure in request.measures],
        "limits": {measure.key: limit for measure, limit in request.limits.items()},
        "at_least": [measure.key for measure in request.at_least] or None,
        "clip": request.clip,
        "confidence": request.confidence,
        "side": request.side,
        "method": request.method,
    }


def signal_from(data: dict[str, Any]) -> Signal:
    """The signal behind `_of_signal`'s data, once that is `restored`. It has no measures."""
    when = When(data["when"]) if data["when"] else None
    return Signal(
        Kind(data["kind"]),
        data["source"],
        declared=Declarations.of(**data["declared"]),
        when=when,
        wanted=data["wanted"] or None,
    )


def _of_signal(signal: Signal) -> dict[str, Any]:
    return {
        "kind": signal.kind.value,
        "source": signal.source,
        "when": None if signal.when is None else signal.when.value,
        "wanted": bool(signal.wanted),
        "declared": vars(signal.declared),
    }


def restored(data: object) -> Any:
    """The inverse of `plain`. It is an error if an argument could not be recorded."""
    if isinstance(data, list):
        return [restored(item) for item in data]
    if not isinstance(data, dict):
        return data
    if OPAQUE in data:
        raise ValueError(
            f"the record cannot hold {data[OPAQUE]}; build the same evaluator in Python and call "
            "its replay()"
        )
    if set(data) == {"float"}:
        return float(data["float"])
    values = {key: restored(value) for key, value in data.items()}
    if data.get("class") in _CLASSES:
        kind = _CLASSES[values.pop("class")]
        return kind(**values)
    return values


def plain(value: object) -> Any:
    """An argument as JSON can hold it, or else as a note of what it was."""
    if isinstance(value, np.ndarray) and value.size > _LARGEST_ARRAY:
        return {OPAQUE: f"an array with SHA-256 {hashlib.sha256(value.tobytes()).hexdigest()}"}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) is list or type(value) is tuple:  # a subclass would not come back as itself
        return [plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    for name, kind in _CLASSES.items():
        if isinstance(value, kind):
            fields = {key: plain(getattr(value, key)) for key in asdict(value)}
            return {"class": name, **fields}
    return {OPAQUE: function_name(value)}
