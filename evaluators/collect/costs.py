"""What a step costs: the negated reward, an info key, termination, or a user's function."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evaluators.collect import batched_costs
from evaluators.data.batches import singles, snapshot
from evaluators.policies.base import reset_method
from evaluators.policies.batched import Batched
from evaluators.seeding.generators import DrawWatch, isolated, seed_each
from evaluators.seeding.held import held_generators
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Info, Step
from evaluators.simulators.infos import numbers_under
from mcp_gym.aliases import Array, Floats
from mcp_gym.processes import DecisionProcess
from mcp_gym.remainders import StepRange

_INFO = "info:"
_NUMBERS = (float, int, np.floating)


class _ReadsInfo(Exception):
    pass


class _NoInfo(Mapping[str, Any]):
    """The info of a model's transition. Any use shows that the cost needs the env."""

    def _refuse(self, *_: Any) -> Any:
        raise _ReadsInfo

    __getitem__ = __iter__ = __len__ = _refuse


@dataclass(frozen=True)
class StepCost:
    """A ``cost=`` argument. If it is ``lenient``, a step that lacks its info key costs nothing."""

    spec: Any = "reward"
    lenient: bool = False

    def __post_init__(self) -> None:
        if not (self.is_function or self.spec in ("reward", "termination") or self.key):
            raise (ValueError if isinstance(self.spec, str) else TypeError)(
                "cost must be 'reward', 'termination', 'info:KEY' or a function of (observation, "
                f"action, reward, next_observation, terminated, info), got {self.spec!r}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.spec, self.lenient)  # a worker finds its own modules' generators

    @cached_property
    def is_function(self) -> bool:
        return callable(self.spec)

    @cached_property
    def key(self) -> str:
        is_info = isinstance(self.spec, str) and self.spec.startswith(_INFO)
        return self.spec.removeprefix(_INFO) if is_info else ""

    @cached_property
    def generators(self) -> list[Any]:
        return held_generators(self.spec)

    @cached_property
    def reset(self) -> Any:
        return reset_method(self.spec.function if isinstance(self.spec, Batched) else self.spec)

    @property
    def function_name(self) -> str:
        return str(getattr(self.spec, "__name__", type(self.spec).__name__))

    @property
    def words(self) -> str:
        if self.is_function:
            return f"cost from {self.function_name}()"
        if self.key:
            return f"cost in info[{self.key!r}]"
        if self.spec == "reward":
            return "negated reward"
        return "cost of 1 for termination (of any kind, success included)"

    def known_range(self, of_reward: StepRange | None, ours: bool) -> StepRange | None:
        """The proved range of this cost, given that of the negated reward."""
        if self.spec == "termination":
            return StepRange((0.0, 0.0), (1.0, 1.0))
        return of_reward if self.is_reward(ours) else None

    def is_reward(self, ours: bool) -> bool:
        """Whether this is the negated reward; our own envs repeat it as ``info["cost"]``."""
        return bool(self.spec == "reward" or (ours and self.key == "cost"))

    def is_given(self, info: Info) -> bool:
        """Whether a step's info has a number under the key."""
        value = np.asarray(info.get(self.key))
        return value.size == 1 and value.dtype.kind in "fiub" and bool(np.isfinite(value).all())

    def begin(self, seeds: Seeds, name: str = "cost") -> None:
        """Start a cost function afresh, for an episode that runs alone."""
        if self.is_function:
            seed_each(self.generators, seeds.shared, name)
            if self.reset is not None:
                self.reset()

    def of_one(
        self, before: Any, action: Any, reward: Any, after: Any, terminated: bool, info: Info
    ) -> float:
        """The cost of one step. ``before`` and ``action`` must be snapshots."""
        if self.is_function:
            return as_number(self.call(before, action, reward, after, terminated, info), self.words)
        if self.key:
            return as_number(self._read(info), self.words)
        return -as_number(reward) if self.spec == "reward" else float(terminated)

    def of_many(self, before: Array, actions: Any, step: Step) -> Floats:
        """The cost of each lane's step."""
        if self.spec == "reward":
            return -step.rewards
        if self.spec == "termination":
            return step.terminated.astype(np.float64)
        at_once = self._at_once(before, actions, step)
        return self._row_by_row(before, actions, step) if at_once is None else at_once

    def call(
        self, before: Any, action: Any, reward: Any, after: Any, terminated: bool, info: Info
    ) -> Any:
        """What the user's function returns for one step."""
        arguments = before, action, as_number(reward), snapshot(after), bool(terminated), info
        if isinstance(self.spec, Batched):
            return batched_costs.of_one(self.spec, *arguments)
        return self.spec(*arguments)

    def _at_once(self, before: Array, actions: Any, step: Step) -> Floats | None:
        """The lanes' numbers from a batched function or an array in info, if all are there."""
        if isinstance(self.spec, Batched):
            return batched_costs.of_many(self.spec, before, actions, step)
        found = numbers_under(self.key, step.infos) if self.key else None
        if found is None or not (self.lenient or found[1].all()):
            return None
        values, given = found
        return np.where(given, values, 0.0)

    def _row_by_row(self, before: Array, actions: Any, step: Step) -> Floats:
        columns = (before, actions, step.rewards, step.observations, step.terminated, step.infos)
        return np.fromiter(map(self.of_one, *map(singles, columns)), np.float64, len(before))

    def on_model(self, process: DecisionProcess, ours: bool) -> DecisionProcess | None:
        """The process with this cost, or None if its transitions are seen not to determine it."""
        if self.is_reward(ours):
            return process
        if self.key or self.reset is not None:
            return None
        table = process.outcomes
        reached = np.flatnonzero(process.reachable[table.state])

        def paid(index: Array) -> Floats:
            used = table.take(index)
            infos = [_NoInfo()] * len(index)
            step = Step(used.next_state, 0.0 - used.cost, used.terminal, used.terminal, infos, 0)
            return self.of_many(used.state, used.action, step)

        costs = np.zeros(len(table.cost))
        with isolated(self.generators), DrawWatch(self.generators) as watch:
            try:
                costs[reached] = paid(reached)
                # In another order, which shows any memory of earlier calls.
                shuffled = np.random.default_rng(0).permutation(reached)
                is_fixed = np.array_equal(costs[shuffled], paid(shuffled)) and not watch.drew()
            except Exception:  # the env may never take that step; if it does, it raises there
                return None
        return process.with_costs(costs) if is_fixed and np.isfinite(costs).all() else None

    def _read(self, info: Info) -> Any:
        if self.key not in info and self.lenient:
            return 0.0
        if self.key not in info:
            raise ValueError(
                f"cost={self.spec!r} needs info[{self.key!r}] at every step, but a step's info has "
                f"only {list(info)}; report 0.0 on steps that cost nothing"
            )
        return info[self.key]


def as_number(value: Any, what: str = "reward") -> float:
    if isinstance(value, _NUMBERS):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise TypeError(f"the {what} must be one number per step, got {value!r}")
    return float(array.item())
