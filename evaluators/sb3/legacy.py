"""Policies saved by SB3 1.x, restated as the same function in today's arguments and layers."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from evaluators.policies.stages import Normalize

#: SB3 1.0 had no Dict policies, so its HER flattened the observations.
GOAL_WRAPPER = "ObsDictWrapper (which joins 'observation' and 'desired_goal')"

_GOAL_KEYS = ("observation", "desired_goal")
_LAYER = re.compile(r"mlp_extractor\.(shared|policy|value)_net\.(\d+)\.(\w+)")


def current_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Drop an unused ``sde_net_arch``, and rewrite ``[*shared, dict(pi=..., vf=...)]``."""
    result = dict(kwargs)
    if result.get("sde_net_arch") is None:
        result.pop("sde_net_arch", None)
    layers = result.get("net_arch")
    if isinstance(layers, list) and layers and isinstance(layers[-1], dict):
        *shared, heads = layers
        result["net_arch"] = {head: [*shared, *heads.get(head, [])] for head in ("pi", "vf")}
    return result


def current_weights(weights: dict[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    """The weights under the ``wanted`` names, so that loading can be strict."""
    result = _unshared(weights)
    for key in wanted:
        if key in result:
            continue
        # An extractor that actor and critic share was saved under one name.
        if (old := re.sub(r"^(pi|vf)_(?=features_extractor\.)", "", key)) in result:
            result[key] = result[old]
        # A linear ARS policy was one layer, not a sequence of one.
        elif (old := re.sub(r"^action_net\.0\.", "action_net.", key)) in result:
            result[key] = result.pop(old)
    return result


def _unshared(weights: dict[str, Any]) -> dict[str, Any]:
    """Give actor and critic each a copy of the layers that they once shared."""
    layers = {key: match for key in weights if (match := _LAYER.fullmatch(key))}
    # Each shared layer takes two places: a linear map and its activation.
    offset = 2 * sum(match[1] == "shared" and match[3] == "weight" for match in layers.values())
    result = {key: value for key, value in weights.items() if key not in layers}
    for key, match in layers.items():
        net, place, part = match.groups()
        heads, shift = (("policy", "value"), 0) if net == "shared" else ((net,), offset)
        for head in heads:
            result[f"mlp_extractor.{head}_net.{int(place) + shift}.{part}"] = weights[key]
    return result


def flatten_goals(stage: Normalize) -> Normalize:
    """The normaliser of a goal env, restated for the observations that `GOAL_WRAPPER` gives."""
    if not all(key in stage.mean for key in _GOAL_KEYS):
        return stage
    mean, variance = (
        {"": np.concatenate([statistic[key] for key in _GOAL_KEYS])}
        for statistic in (stage.mean, stage.variance)
    )
    return replace(stage, mean=mean, variance=variance)
