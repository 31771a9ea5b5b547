"""Which column of a table holds the values that are asked for, and whether they are rewards."""

from typing import NamedTuple

from evaluators.data.signals import When
from evaluators.logs.options import Quantity
from evaluators.logs.tables import names
from evaluators.logs.tables.header import Header


class CostColumn(NamedTuple):
    """A column of values, and how to read them.

    Attributes
    ----------
    negated
        Whether the values are rewards, and so are negated to give costs.
    aggregate
        If the user said how an episode's total follows from its steps: ``"sum"`` or ``"last"``.
    """

    position: int
    negated: bool
    aggregate: str | None = None

    def spelled_with(self, aggregate: str, header: Header) -> str:
        """The ``cost=`` that reads this column with that aggregate."""
        prefix = "reward:" if self.negated else ""
        return f"{prefix}{aggregate}:{header.names[self.position]}"


def find_cost_column(header: Header, quantity: Quantity) -> CostColumn:
    cost = quantity.cost
    if header.is_monitor:
        cost = _cost_in_monitor(header.source, quantity)
    if cost is None:
        _refuse_cost_and_reward(header)
        return _by_sign(header, None)
    if cost == "termination":
        if "terminated" not in header.roles:
            raise ValueError(f"cost='termination' (--cost) needs a terminated column; {header}")
        return CostColumn(header.roles["terminated"], negated=False)
    if names.normalized(cost) == "reward":
        return _by_sign(header, "reward")
    if cost == "cost" and not header.find_all(cost):
        return _by_sign(header, "cost")
    is_event = quantity.criterion is not None
    return _by_name(header, cost, is_event)


def _cost_in_monitor(source: str, quantity: Quantity) -> str:
    """A Monitor file has each episode's return as r, and may have keys of its last info."""
    cost = quantity.cost
    if cost is not None and quantity.criterion is not None:
        if quantity.when is not When.END:
            raise ValueError(
                f"the Monitor file {source} has only the last step's info, so an event in it "
                "needs when='end' (--final-event)"
            )
        cost = cost.removeprefix("info:")
    if cost is None or names.normalized(cost) == "reward":
        return "reward:r"
    if cost == "termination" or cost.startswith("info:"):
        raise ValueError(
            f"cost={cost!r} (--cost) needs every step, but the Monitor file {source} has only "
            "totals and at most the last step's info; use the reward, or log a step table"
        )
    return cost


def _refuse_cost_and_reward(header: Header) -> None:
    words = {word for name in header.names for word in names.words(name)}
    mentions_cost = bool(words & names.COST_WORDS)
    mentions_reward = bool(words & names.REWARD_WORDS) or "r" in header.names
    if mentions_cost and mentions_reward:
        raise ValueError(
            f"{header}, so both a cost and a reward; choose with cost='COLUMN' or cost='reward' "
            "(--cost)"
        )


def _by_name(header: Header, cost: str, is_event: bool) -> CostColumn:
    """The column that ``cost`` names, as ``"[reward:][sum:|last:]COLUMN"``."""
    negated = cost.startswith("reward:")
    spelling = cost.removeprefix("reward:")
    aggregate, _, name = spelling.partition(":")
    has_aggregate = aggregate in names.AGGREGATES and spelling not in header.names and not is_event
    if not has_aggregate:
        name = spelling
    position = header.find(header.without_info_prefix(name), asked_by=f"cost={cost!r} (--cost)")
    # An event compares the values as they were logged, so it has no sign to get wrong.
    if not negated and not is_event and _sign(header, position) == "reward":
        raise ValueError(
            f"cost={cost!r} (--cost) would take a reward as a cost; pass cost='reward:{spelling}' "
            "to negate it, or rename the column if higher is worse"
        )
    return CostColumn(position, negated, aggregate if has_aggregate else None)


def _by_sign(header: Header, sign: str | None) -> CostColumn:
    """The column that is named as a ``"cost"`` or as a ``"reward"``, or as either for None."""
    signs = ["cost", "reward"] if sign is None else [sign]
    found = [position for position in range(len(header.names)) if _sign(header, position) in signs]
    if found:
        position = header.only(
            found,
            preferred=("cost", "reward"),
            remedy="choose with cost='COLUMN' or cost='reward:COLUMN' (--cost)",
        )
        return CostColumn(position, negated=_sign(header, position) == "reward")
    unsigned = _unsigned_column(header)
    if unsigned is None:
        raise ValueError(
            f"{header}, none of them clearly a {' or '.join(signs)}; pass cost='COLUMN' (--cost) "
            "if higher is worse, or cost='reward:COLUMN' if it is better"
        )
    if sign is None:
        raise ValueError(
            f"no column's name in {header.source} says whether it holds costs or rewards; pass "
            "cost='cost' (--cost) if higher is worse, or cost='reward' if it is better"
        )
    return CostColumn(unsigned, negated=sign == "reward")


def _unsigned_column(header: Header) -> int | None:
    """The one column that could hold the values, if it has no name or one such as "total"."""
    candidates = [
        position
        for position, name in enumerate(header.names)
        if not names.role(name) and not names.is_group(name)
    ]
    if len(candidates) > 1:  # an unnamed column is the index only beside another
        candidates = [other for other in candidates if not names.is_index(header.names[other])]
    if len(candidates) == 1 and names.is_unsigned(header.names[candidates[0]]):
        return candidates[0]
    return None


def _sign(header: Header, position: int) -> str | None:
    name = header.names[position]
    if name + names.WANDB_MIN in header.names:  # W&B writes "RUN - METRIC"
        _, _, name = name.rpartition(" - ")
    return names.sign(name)
