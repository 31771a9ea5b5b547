"""Which column of a table holds the values that ``cost=`` asks for, and with which sign."""

from dataclasses import dataclass

from evaluators.logs import names
from evaluators.logs.header import Header


@dataclass(frozen=True)
class Signal:
    """The position of a column, and whether it holds rewards."""

    index: int
    negated: bool


def choose_signal(header: Header, cost: str | None) -> Signal:
    if header.is_monitor:
        cost = _monitor_cost(header.source, cost)
    if cost is None:
        _refuse_cost_and_reward(header)
        return _by_sign(header, None)
    if cost == "termination":
        if "terminated" not in header.roles:
            raise ValueError(f"cost='termination' (--cost) needs a terminated column; {header}")
        return Signal(header.roles["terminated"], negated=False)
    if names.key(cost) == "reward":
        return _by_sign(header, "reward")
    if cost == "cost" and not header.spelled(cost):
        return _by_sign(header, "cost")
    # A table has an info key as a column, so that the same signals serve an env and its log.
    is_key = cost.startswith("info:") and not header.spelled(cost)
    return _by_name(header, cost.removeprefix("info:") if is_key else cost)


def _monitor_cost(source: str, cost: str | None) -> str:
    if cost is None or names.key(cost) == "reward":
        return "reward:r"
    if cost == "termination" or cost.startswith("info:"):
        raise ValueError(
            f"cost={cost!r} (--cost) needs every step, but the Monitor file {source} has only "
            "totals and at most the last step's info; use the reward, or log a step table"
        )
    return cost


def _refuse_cost_and_reward(header: Header) -> None:
    mentioned = {word for name in header.names for word in names.words(name)}
    has_reward = bool(mentioned & names.REWARDS) or "r" in header.names
    if mentioned & names.COSTS and has_reward:
        raise ValueError(
            f"{header}, so both a cost and a reward; choose with cost='COLUMN' or cost='reward' "
            "(--cost)"
        )


def _by_name(header: Header, cost: str) -> Signal:
    negated, wanted = cost.startswith("reward:"), cost.removeprefix("reward:")
    index = header.named(wanted, f"cost={cost!r} (--cost)")
    if not negated and _kind(header, index) == "reward":
        raise ValueError(
            f"cost={cost!r} (--cost) would take a reward as a cost; pass cost='reward:{wanted}' "
            "to negate it, or rename the column if higher is worse"
        )
    return Signal(index, negated)


def _by_sign(header: Header, kind: str | None) -> Signal:
    """The column that is named as a cost or as a reward, or as either if ``kind`` is None."""
    kinds = [kind] if kind else ["cost", "reward"]
    found = [index for index in range(len(header.names)) if _kind(header, index) in kinds]
    if found:
        remedy = "choose with cost='COLUMN' or cost='reward:COLUMN' (--cost)"
        index = header.only(found, ("cost", "reward"), remedy)
        return Signal(index, _kind(header, index) == "reward")
    unsigned = _unsigned(header)
    if unsigned is None:
        raise ValueError(
            f"{header}, none of them clearly a {' or '.join(kinds)}; pass cost='COLUMN' (--cost) "
            "if higher is worse, or cost='reward:COLUMN' if it is better"
        )
    if kind is None:
        raise ValueError(
            f"no column's name in {header.source} says whether it holds costs or rewards; pass "
            "cost='cost' (--cost) if higher is worse, or cost='reward' if it is better"
        )
    return Signal(unsigned, kind == "reward")


def _unsigned(header: Header) -> int | None:
    """The one column that could hold the values, if its name does not give their sign."""
    rest = {
        index: name
        for index, name in enumerate(header.names)
        if not names.role(name) and not names.is_group(name)
    }
    if len(rest) > 1:
        rest = {index: name for index, name in rest.items() if not names.is_index(name)}
    if len(rest) != 1:
        return None
    index, name = rest.popitem()
    return index if names.is_unsigned(name) else None


def _kind(header: Header, index: int) -> str | None:
    name = header.names[index]
    if name + names.WANDB_EXTREMES[0] in header.names:  # W&B writes "RUN - METRIC"
        name = name.rpartition(" - ")[2]
    return names.kind(name)
