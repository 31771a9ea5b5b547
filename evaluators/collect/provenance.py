"""Where a sample came from, as plain data: enough to rebuild the evaluator, if possible."""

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
from evaluators.policies.base import function_name
from evaluators.simulators.source import Source
from mcp_gym.resets import FixedHorizon, Geometric

_LARGEST_ARRAY = 100_000
OPAQUE = "not_recorded"
_VALUES: dict[str, Any] = {
    kind.__name__: kind for kind in (FixedHorizon, Geometric, NoisyCosts, SubExponential)
}


def of_problem(source: Source, problem: Problem, *, has_main: bool) -> dict[str, Any]:
    given = problem.settings
    signals = dict(given.signals)
    arguments: dict[str, Any] = {}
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
    env_id = source.reference if problem.profile.is_jax and source.reference else source.env_id
    env = {"name": problem.profile.name, "id": env_id, "kwargs": plain(source.kwargs)}
    return {"env": env, "settings": plain(settings)}


def of_panel(panel: Panel) -> dict[str, Any]:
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
    when = data["when"] and When(data["when"])
    return Signal(
        Kind(data["kind"]),
        data["source"],
        declared=Declarations.of(**data["declared"]),
        when=when,
        wanted=bool(data["wanted"]),
    )


def _of_signal(signal: Signal) -> dict[str, Any]:
    return {
        "kind": signal.kind.value,
        "source": signal.source,
        "when": signal.when and signal.when.value,
        "wanted": signal.wanted,
        "declared": vars(signal.declared),
    }


def restored(data: Any) -> Any:
    """The values behind recorded arguments."""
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
    return _VALUES[values.pop("class")](**values) if data.get("class") in _VALUES else values


def plain(value: Any) -> Any:
    """An argument as JSON can hold it, or else as a note of what it was."""
    if isinstance(value, np.ndarray) and value.size > _LARGEST_ARRAY:
        return {OPAQUE: f"an array with SHA-256 {hashlib.sha256(value.tobytes()).hexdigest()}"}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    for name, kind in _VALUES.items():
        if isinstance(value, kind):
            return {"class": name, **{key: plain(getattr(value, key)) for key in asdict(value)}}
    return {OPAQUE: function_name(value)}
