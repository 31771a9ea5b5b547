"""Records of version 1, in the form of version 2."""

import math
from typing import Any

from evaluators.inference.certificates import SIDES

# How release 0.1.0 shared the error between the looks of one run.
_AIMED, _FIXED = 0.35, 0.65
_FULL_WEIGHT, _GROWTH, _TOO_CLOSE, _FEWEST_TO_AIM = 2500, 1.35, 1.15, 750
_TRIES = (0.85, 0.12, *(0.03 / (j * (j + 1)) for j in range(1, 64)))
_MOST_EPISODES = 10**8


def from_version_1(data: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had one signal, kept assumptions as sentences, and did not say how it stopped."""
    blocks = data["run"].get("blocks")
    first = blocks[0]["first"] if blocks else 0
    stated = {"claim": "other", "origin": None, "bounds": None}
    added = {
        "premises": [stated | {"detail": sentence} for sentence in data["assumptions"]],
        "first_id": first,
        "is_event": False,
        "look_share": _look_share(data, first),
        "anytime_share": 0.0,
    }
    unclipped = {"at_least": False, "clipped": None}
    return data | {
        "has_main": True,
        "signal": "return" if data["sample"]["negated_reward"] else "cost",
        "clip": None,
        "optional": False,
        "error_share": 1.0,
        "focus": None,
        "certificates": [entry | unclipped for entry in data["certificates"]],
        "sample": data["sample"] | added,
        "other_signals": [],
    }


def _look_share(data: dict[str, Any], first: int) -> float:
    """What its certificates spent, if such a run could have; otherwise the least that it could.

    Taking the spent share on trust would hide an edit to the record's confidence.
    """
    run, sides = data["run"], len(SIDES[data["side"]])
    spent = sides * sum(entry["error"] for entry in data["certificates"]) / (1 - data["confidence"])
    possible = [1.0]
    if "env" in run and data["verdict"] is not None:
        possible = [_AIMED] if first else _audit_shares(data["episodes"])
    elif run.get("episodes_run", 0) > data["episodes"] and run["blocks"][0]["budget"] is None:
        possible = list(_TRIES)
    matching = [share for share in possible if math.isclose(share, spent, rel_tol=1e-9)]
    return min(matching or possible)


def _audit_shares(episodes: int) -> list[float]:
    """The share of a look at this many episodes, under each ``max_episodes`` that matters."""
    sizes = [250, 500, 1000]
    while sizes[-1] < _MOST_EPISODES:
        sizes.append(round(sizes[-1] * _GROWTH))
    shares = []
    for most in {episodes, *range(episodes, 2 * _FULL_WEIGHT), *sizes}:
        looks = [*(size for size in sizes if size * _TOO_CLOSE < most), most]
        if episodes in looks:
            weights = sum(min(size, _FULL_WEIGHT) for size in looks)
            error = _FIXED if most >= _FEWEST_TO_AIM else 1.0
            shares.append(error * min(episodes, _FULL_WEIGHT) / weights)
    return shares
