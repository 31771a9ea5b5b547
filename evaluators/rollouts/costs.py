"""What a step costs: the negated reward, an info key, termination, or a user's function."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluators.rollouts.inspection import held_generators, is_pure
from evaluators.rollouts.lanes import Step, singles
from evaluators.rollouts.randomness import unmoved
from mcp_gym._types import Array, Floats
from mcp_gym.processes import DecisionProcess
from mcp_gym.remainders import StepRange

_INFO = "info:"


class _ReadsInfo(Exception):
    pass


class _NoInfo(Mapping[str, Any]):
    """The info of a model's transition. Any use shows that the cost needs the env."""

    def _refuse(self, *_: Any) -> Any:
        raise _ReadsInfo

    __getitem__ = __iter__ = __len__ = _refuse


@dataclass(frozen=True)
class Cost:
    """A ``cost=`` argument."""

    spec: Any = "reward"

    def __post_init__(self) -> None:
        named = self.spec in ("reward", "termination") or bool(self.key)
        if not (callable(self.spec) or named):
            raise (ValueError if isinstance(self.spec, str) else TypeError)(
                "cost must be 'reward', 'termination', 'info:KEY' or a function of (observation, "
                f"action, reward, next_observation, terminated, info), got {self.spec!r}"
            )

    @property
    def key(self) -> str:
        is_info = isinstance(self.spec, str) and self.spec.startswith(_INFO)
        return self.spec.removeprefix(_INFO) if is_info else ""

    @property
    def words(self) -> str:
        if callable(self.spec):
            return f"cost from {getattr(self.spec, '__name__', type(self.spec).__name__)}()"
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

    def of(self, before: Array, actions: Any, step: Step) -> Floats:
        """The cost of each lane's step."""
        if self.spec == "reward":
            return -step.rewards
        if self.spec == "termination":
            return step.terminated.astype(np.float64)
        if self.key:
            return self._numbers([self._read(info) for info in step.infos])
        columns = (before, actions, step.rewards, step.observations, step.terminated, step.infos)
        return self._numbers(list(map(self.spec, *map(singles, columns))))

    def on_model(
        self, process: DecisionProcess, ours: bool, vouched: bool
    ) -> DecisionProcess | None:
        """The process with this cost, or None if its transitions do not determine the cost.

        A function must be plainly pure, or ``vouched`` to be.
        """
        if self.is_reward(ours):
            return process
        if self.key or (callable(self.spec) and not (vouched or is_pure(self.spec))):
            return None
        table = process.outcomes
        used = table.take(np.flatnonzero(process.reachable[table.state]))
        infos = [_NoInfo()] * len(used.cost)
        step = Step(used.next_state, 0.0 - used.cost, used.terminal, used.terminal, infos, 0)
        costs = np.zeros(len(table.cost))
        paid, held = None, held_generators(self.spec)
        with contextlib.suppress(_ReadsInfo):
            paid = unmoved(lambda: self.of(used.state, used.action, step), held)
        if paid is None or not np.isfinite(paid).all():
            return None
        costs[process.reachable[table.state]] = paid
        return process.with_costs(costs)

    def _read(self, info: Mapping[str, Any]) -> Any:
        if self.key not in info:
            raise ValueError(
                f"cost={self.spec!r} needs info[{self.key!r}] at every step, but a step's info has "
                f"only {list(info)}; report 0.0 on steps that cost nothing"
            )
        return info[self.key]

    def _numbers(self, values: list[Any]) -> Floats:
        with contextlib.suppress(TypeError, ValueError):
            array = np.array(values)
            if array.dtype.kind in "fiub":
                return array.astype(np.float64).reshape(len(values))
        return np.fromiter(self._one_by_one(values), dtype=np.float64)

    def _one_by_one(self, values: list[Any]) -> Iterator[float]:
        for value in values:
            array = np.asarray(value)
            if array.size != 1 or array.dtype.kind not in "fiub":
                raise TypeError(f"the {self.words} must be one number per step, got {value!r}")
            yield float(array.item())
