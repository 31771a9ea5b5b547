"""Which column of a table is which, going by their names.

A wrong guess at the sign would certify the best episodes in place of the worst, so a column is
chosen unasked only when its whole name is understood.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

# Spellings of each role with case, spaces and punctuation removed. The first beats the others.
_ROLES = {
    "episode": "episode episodes ep episodeid episodeindex episodeidx episodenumber episodeno "
    "episodenum epid trajectory trajectoryid",
    "step": "step t timestep stepid stepindex stepidx stepnumber stepno episodestep",
    "terminated": "terminated terminal terminals termination terminations isterminal isterminated",
    "truncated": "truncated truncation truncations timeout timeouts istruncated timelimittruncated",
    "done": "done dones isdone",
    "length": "length l lengths steps eplen eplength eplengths episodelength",
    "checkpoint": "checkpoint checkpoints ckpt checkpointid checkpointstep policy policyid model",
    "worker": "worker workerid env envid envindex envidx run runid seed",
}
FLAGS = ("terminated", "truncated", "done")
_COSTS = {"cost", "costs", "loss", "losses", "penalty", "penalties"}
_REWARDS = {"reward", "rewards", "rew", "return", "returns", "r"}
_NEUTRAL = {"total", "totals", "sum", "value", "values", "0"}
_SUMMED = {"total", "totals", "sum", "episode", "episodic", "ep", "cumulative", "discounted"}
_QUALIFIERS = _SUMMED | {"step", "per", "undiscounted"}
_INDEX = re.compile(r"\s*|unnamed: \d+|index|level_0|__index_level_\d+__", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    """The position in ``names`` of each role that a table has.

    There is no ``"cost"`` role when the cost is termination. ``summed`` says that the cost column
    was chosen unasked, and is named like an episode's total.
    """

    names: Sequence[str]
    roles: dict[str, int]
    negated: bool = False
    summed: bool = False
    monitor: bool = False

    def name(self, role: str) -> str:
        return self.names[self.roles[role]].strip()


def choose(source: str, names: Sequence[str], cost: str | None) -> Columns:
    """Give each role its column. ``source`` names the table in errors."""
    keys = [_key(name) for name in names]
    if {"r", "l", "t"} <= set(keys) and not any(_role(key) == "episode" for key in keys):
        return _monitor(source, names, cost)
    roles = {
        role: _best(source, names, found, spellings.split()[:1])
        for role, spellings in _ROLES.items()
        if (found := [i for i, key in enumerate(keys) if _role(key) == role])
    }
    if cost == "termination":
        if "terminated" not in roles:
            raise ValueError(f"cost='termination' needs a terminated column; {_has(source, names)}")
        return Columns(names, roles)
    if cost is None or _key(cost) == "reward":
        index, negated = _by_name(source, names, cost is not None)
        summed = cost is None and bool({*_words(names[index])} & {*_SUMMED, "return", "returns"})
    else:
        (index, negated), summed = _as_asked(source, names, cost), False
    roles = {role: other for role, other in roles.items() if other != index}
    return Columns(names, {**roles, "cost": index}, negated, summed)


def is_known(name: str, cost: str | None) -> bool:
    """Whether a cell looks like the name of a column that could be read."""
    key = _key(name)
    asked = cost is not None and key == _key(cost.removeprefix("reward:"))
    return bool(key) and bool(asked or _role(key) or _sign(name) or key in _NEUTRAL - {"0"})


def _monitor(source: str, names: Sequence[str], cost: str | None) -> Columns:
    if cost == "termination" or (cost or "").startswith("info:"):
        raise ValueError(
            f"cost={cost!r} needs every step, but the Monitor file {source} has only totals "
            "and at most the last step's info; use the reward, or log a step table"
        )
    asked = "reward:r" if cost is None or _key(cost) == "reward" else cost
    index, negated = _as_asked(source, names, asked)
    length = [_key(name) for name in names].index("l")
    return Columns(names, {"length": length, "cost": index}, negated, monitor=True)


def _by_name(source: str, names: Sequence[str], reward: bool) -> tuple[int, bool]:
    """The column that holds the cost, or the ``reward`` if that was asked for, and its sign."""
    mentioned = {word for name in names for word in _words(name)}
    found = [i for i, name in enumerate(names) if _sign(name) in ((-1,) if reward else (-1, 1))]
    if found and not reward and mentioned & _COSTS and mentioned & (_REWARDS - {"r"}):
        raise ValueError(
            f"{_has(source, names)}, so both a cost and a reward; choose with cost='COLUMN' or "
            "cost='reward' (--cost)"
        )
    if found:
        index = _best(source, names, found, ["cost", "reward"], "choose with cost= (--cost)")
        return index, _sign(names[index]) < 0
    rest = [i for i, name in enumerate(names) if not _role(_key(name))]
    rest = [i for i in rest if len(names) == 1 or not _INDEX.fullmatch(names[i])]
    if len(rest) == 1 and {*_words(names[rest[0]])} <= _NEUTRAL | _QUALIFIERS:
        return rest[0], reward
    raise ValueError(
        f"{_has(source, names)}, none of them clearly a {'cost or ' * (not reward)}reward; pass "
        "cost='COLUMN' (--cost) if higher is worse, or cost='reward:COLUMN' if it is better"
    )


def _as_asked(source: str, names: Sequence[str], cost: str) -> tuple[int, bool]:
    negated, wanted = cost.startswith("reward:"), cost.removeprefix("reward:")
    found = [i for i, name in enumerate(names) if name == wanted]
    found = found or [i for i, name in enumerate(names) if _key(name) == _key(wanted)]
    if not found:
        raise ValueError(f"cost={cost!r} (--cost) names no column; {_has(source, names)}")
    index = _best(source, names, found, [])
    if not negated and _sign(names[index]) < 0:
        raise ValueError(
            f"cost={cost!r} (--cost) would take a reward as a cost; pass cost='reward:{wanted}' to "
            "negate it, or rename the column if higher really is worse"
        )
    return index, negated


def _best(
    source: str,
    names: Sequence[str],
    found: list[int],
    preferred: list[str],
    remedy: str = "rename or remove all but one",
) -> int:
    best = [i for i in found if _key(names[i]) in preferred] or found
    if len(best) > 1:
        rivals = " and ".join(repr(names[i]) for i in best[:4])
        raise ValueError(f"{source} has the columns {rivals} for the same thing; {remedy}")
    return best[0]


def _has(source: str, names: Sequence[str]) -> str:
    listed = ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." * (len(names) > 12))
    return f"{source} has the columns [{listed}]"


def _words(name: str) -> list[str]:
    """The words of a name, in lower case and without a unit in brackets."""
    name = re.sub(r"(?<=\w)\s*[(\[][^()\[\]]{0,20}[)\]]\s*$", "", name)
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})", " ", name).lower())


def _key(name: str) -> str:
    return "".join(_words(name))


def _role(key: str) -> str | None:
    return next((role for role, spellings in _ROLES.items() if key in spellings.split()), None)


def _sign(name: str) -> int:
    """1 for the name of a cost, -1 for that of a reward, and 0 if it is not plainly either."""
    words = set(_words(name)) - _QUALIFIERS
    return (words <= _COSTS) - (words <= _REWARDS)
