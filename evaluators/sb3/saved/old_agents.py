"""Agents saved by SB3 1.x, restated as the same function in today's arguments and layers.

Many published agents are that old, the RL Zoo's among them.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from evaluators.policies.stages import WHOLE, Normalize
from evaluators.sb3.saved.archive import Archive
from mcp_gym.aliases import Floats

#: SB3 1.0 had no Dict policies, so its HER flattened the observations with this wrapper.
GOAL_WRAPPER = "ObsDictWrapper (which joins 'observation' and 'desired_goal')"

_GOAL_KEYS = ("observation", "desired_goal")
_MLP_WEIGHT = re.compile(
    r"mlp_extractor\.(?P<net>shared|policy|value)_net\.(?P<place>\d+)\.(?P<part>\w+)"
)
_PLACES_PER_LAYER = 2  # a linear map and its activation


def is_old_her(archive: Archive) -> bool:
    """Whether this is SB3 1.0's HER, which wrapped another algorithm."""
    return "model_class" in archive


def updated_kwargs(policy_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Drop an unused ``sde_net_arch``, and rewrite ``[*shared, dict(pi=..., vf=...)]``."""
    updated = dict(policy_kwargs)
    if updated.get("sde_net_arch") is None:
        updated.pop("sde_net_arch", None)
    net_arch = updated.get("net_arch")
    if isinstance(net_arch, list) and net_arch and isinstance(net_arch[-1], dict):
        *shared, heads = net_arch
        updated["net_arch"] = {head: [*shared, *heads.get(head, [])] for head in ("pi", "vf")}
    return updated


def updated_weights(weights: Mapping[str, Tensor], names: Collection[str]) -> dict[str, Tensor]:
    """The weights under the ``names`` that the policy has today, so that loading can be strict."""
    updated = _with_shared_layers_copied(weights)
    for name in names:
        if name in updated:
            continue
        # An extractor that actor and critic share was saved under one name.
        as_shared = re.sub(r"^(pi|vf)_(?=features_extractor\.)", "", name)
        # A linear ARS policy was one layer, not a sequence of one.
        as_bare_layer = re.sub(r"^action_net\.0\.", "action_net.", name)
        if as_shared in updated:
            updated[name] = updated[as_shared]
        elif as_bare_layer in updated:
            updated[name] = updated.pop(as_bare_layer)
    return updated


def _with_shared_layers_copied(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Give actor and critic each a copy of the layers that they once shared, before their own."""
    matches = {name: _MLP_WEIGHT.fullmatch(name) for name in weights}
    shared_layers = [
        match
        for match in matches.values()
        if match and match["net"] == "shared" and match["part"] == "weight"
    ]
    updated = {}
    for name, match in matches.items():
        if match is None:
            updated[name] = weights[name]
            continue
        place = int(match["place"])
        if match["net"] == "shared":
            nets = ["policy", "value"]
        else:
            nets = [match["net"]]
            place += _PLACES_PER_LAYER * len(shared_layers)
        for net in nets:
            updated[f"mlp_extractor.{net}_net.{place}.{match['part']}"] = weights[name]
    return updated


def with_goals_joined(stage: Normalize) -> Normalize:
    """The normaliser of a goal env, restated for the observations that `GOAL_WRAPPER` gives."""
    if not all(key in stage.mean for key in _GOAL_KEYS):
        return stage
    return replace(stage, mean=_joined(stage.mean), variance=_joined(stage.variance))


def _joined(statistic: Mapping[str, Floats]) -> dict[str, Floats]:
    return {WHOLE: np.concatenate([statistic[key] for key in _GOAL_KEYS])}
