"""Records of version 1, in the form of version 2."""

import math
from collections.abc import Sequence
from functools import cache

from evaluators.inference.certificates import SIDES
from evaluators.results.json_values import Plain

# How release 0.1.0 shared the error between the looks of one run. These are facts about stored
# files, so they must not follow `inference.spending`.

#: An audit looked at these sizes, then at sizes that grew by this factor, and at its budget.
_FIRST_LOOKS = (250, 500, 1000)
_LOOK_GROWTH = 1.35
#: A look was dropped unless the budget was more than this many times as large.
_LEAST_GAP_TO_BUDGET = 1.15
#: A look's share was in proportion to its size, up to this size.
_SIZE_OF_FULL_WEIGHT = 2500
#: With at least this budget, an audit kept a share for one more look, on new episodes.
_LEAST_BUDGET_TO_AIM = 750
_AIMED_LOOK_SHARE = 0.35
_FIXED_LOOKS_SHARE = 0.65
#: The share of each try of a run to a width.
_WIDTH_TRY_SHARES = (0.85, 0.12, *(0.03 / (j * (j + 1)) for j in range(1, 64)))
_LARGEST_BUDGET = 10**8


def from_version_1(data: Plain) -> Plain:
    """Version 1 had one signal, kept assumptions as sentences, and did not say how it stopped."""
    blocks = data["run"].get("blocks")
    first_id = blocks[0]["first"] if blocks else 0
    premises = [
        {"claim": "other", "origin": None, "bounds": None, "detail": sentence}
        for sentence in data["assumptions"]
    ]
    sample = data["sample"] | {
        "premises": premises,
        "first_id": first_id,
        "is_event": False,
        "look_share": _look_share(data, first_id),
        "anytime_share": 0.0,
    }
    certificates = [entry | {"at_least": False, "clipped": None} for entry in data["certificates"]]
    return data | {
        "has_main": True,
        "signal": "return" if sample["negated_reward"] else "cost",
        "clip": None,
        "optional": False,
        "error_share": 1.0,
        "focus": None,
        "certificates": certificates,
        "sample": sample,
        "other_signals": [],
    }


def _look_share(data: Plain, first_id: int) -> float:
    """The share of the error that its certificates spent, if such a run could have spent that.

    Otherwise it is the least that such a run could have. Taking the spent share on trust would hide
    an edit to the record's confidence.
    """
    sides = len(SIDES[data["side"]])
    error = sides * sum(entry["error"] for entry in data["certificates"])
    spent = error / (1 - data["confidence"])
    possible = _possible_shares(data, first_id)
    matching = [share for share in possible if math.isclose(share, spent, rel_tol=1e-9)]
    return min(matching or possible)


def _possible_shares(data: Plain, first_id: int) -> Sequence[float]:
    run = data["run"]
    is_audit = "env" in run and data["verdict"] is not None
    if is_audit and first_id:
        return [_AIMED_LOOK_SHARE]
    if is_audit:
        return _fixed_look_shares(data["episodes"])
    had_pilot = run.get("episodes_run", 0) > data["episodes"]
    if had_pilot and run["blocks"][0]["budget"] is None:  # so it ran to a width
        return _WIDTH_TRY_SHARES
    return [1.0]


@cache
def _fixed_look_shares(episodes: int) -> Sequence[float]:
    """The share of a look at this many episodes, under each budget that gives another."""
    sizes = list(_FIRST_LOOKS)
    while sizes[-1] < _LARGEST_BUDGET:
        sizes.append(round(sizes[-1] * _LOOK_GROWTH))
    shares = []
    for budget in {episodes, *range(episodes, 2 * _SIZE_OF_FULL_WEIGHT), *sizes}:
        looks = [size for size in sizes if size * _LEAST_GAP_TO_BUDGET < budget] + [budget]
        if episodes in looks:
            total_weight = sum(min(size, _SIZE_OF_FULL_WEIGHT) for size in looks)
            of_all_looks = _FIXED_LOOKS_SHARE if budget >= _LEAST_BUDGET_TO_AIM else 1.0
            shares.append(of_all_looks * min(episodes, _SIZE_OF_FULL_WEIGHT) / total_weight)
    return shares
