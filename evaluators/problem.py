"""`Problem`: an environment and a cost, with every default resolved and every range gathered."""

import copy
import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from evaluators.declarations import Declarations, checked_horizon
from evaluators.rollouts import known
from evaluators.rollouts.costs import Cost
from evaluators.rollouts.inspection import remembers
from evaluators.rollouts.job import Job, LaneStore, Schedule
from evaluators.rollouts.lanes import ProcessLanes
from evaluators.rollouts.policies import Policy
from evaluators.rollouts.source import Source
from evaluators.sample import WHOLE_LINE, outside, span
from evaluators.tails import NoisyCosts, SubGaussian
from evaluators.target import Target, describe
from mcp_gym import _checks as check
from mcp_gym.processes import DecisionProcess, GaussianProcess, Process
from mcp_gym.remainders import Remainder, StepRange
from mcp_gym.resets import AgeResets, DefaultHorizon, FixedHorizon, checked_reset_policy

_NEGLIGIBLE_DISCOUNT = 1e-4
_COMPILED = Schedule(64, 1, 2**18)
_ARRAYS = Schedule(250, 3, 4000)
_COPIES = Schedule(250, 1 / 16, 2000)
_KNOWN_COPIES, _OTHER_COPIES = 125, 25


class Problem:
    """The part of an evaluation that does not depend on the policy or the measures."""

    def __init__(
        self,
        source: Source,
        cost: Cost,
        declared: Declarations,
        *,
        gamma: Any,
        horizon: Any,
        reset_policy: Any,
        truncation: Any,
        max_steps: Any,
        n_envs: Any,
        model: bool | None,
    ) -> None:
        self.source, self.cost, self.declared = source, cost, declared
        if gamma is None:
            gamma = 0.99 if source.ours or source.time_limit(False, resets=False) is None else 1.0
        self.gamma = check.number("gamma", gamma, "[0, 1]")
        self.horizon = checked_horizon(horizon, self.gamma)
        self.max_steps = check.integer("max_steps", max_steps, most=check.MAX_STEPS)
        self.truncation = None
        if truncation is not None:
            self.truncation = check.integer("truncation", truncation, most=check.MAX_STEPS)
        self.n_envs = None if n_envs is None else check.integer("n_envs", n_envs, most=100_000)
        self.reset_policy = None if reset_policy is None else checked_reset_policy(reset_policy)
        self.episodic = self.horizon == "episode"
        self._refuse_scaled_rewards()
        self.wanted_model = model
        self.process, self.no_model = self._model(model, bool(model))
        if model and self.process is None:
            raise ValueError(f"model=True, but {source.name} has no usable model: {self.no_model}")
        self._stores: dict[tuple[bool, int], LaneStore] = {}
        self._latest_chain: tuple[Any, DecisionProcess, Target] | None = None
        _ = self.target  # so that contradictory arguments are refused at once

    def _refuse_scaled_rewards(self) -> None:
        for layer in self.source.wrappers:
            if type(layer).__name__ == "NormalizeReward" and not self.cost.key:
                raise ValueError(
                    "env is wrapped in NormalizeReward, whose rewards depend on earlier episodes; "
                    "evaluate without that wrapper"
                )

    def _model(self, wanted: bool | None, pure_cost: bool) -> tuple[Process | None, str]:
        """The process with the requested cost, or None and the reason."""
        if wanted is False:
            return None, "model=False was given"
        process, reason = self.source.model(vouched=bool(wanted))
        if isinstance(process, DecisionProcess):
            process = self.cost.on_model(process, self.source.ours, pure_cost)
            reason = "the cost reads info, or is not a fixed function of the transition"
        elif process is not None and not self.cost.is_reward(self.source.ours):
            return None, "its costs are not finite in number"
        return process, reason

    def with_pure_cost(self) -> "Problem":
        """The problem for a user who vouches that a cost function is fixed by the transition."""
        if self.process is not None:
            return self
        vouched = copy.copy(self)
        vouched.process, vouched.no_model = self._model(self.wanted_model, True)
        del vouched.target
        return vouched

    @cached_property
    def _limit(self) -> int | None:
        """The time limit that stays in force."""
        keep = self.episodic or self.reset_policy is None
        return self.source.time_limit(lifted=not self.episodic, resets=keep)

    @property
    def steps_ahead(self) -> float:
        """The horizon as a number of steps."""
        if isinstance(self.horizon, int):
            return self.horizon
        return self._limit if self.episodic and self._limit else math.inf

    @cached_property
    def target(self) -> Target:
        """The target, with ranges that hold for every policy."""
        if isinstance(self.process, DecisionProcess):
            return self._target_of(self.process, "any policy")
        declared, proved = self.declared, []
        if isinstance(self.process, GaussianProcess):
            steps: StepRange | None = StepRange(WHOLE_LINE, None)
            if declared.tail is None and declared.cost_range == WHOLE_LINE:
                tail = NoisyCosts((self.process.mean,) * 2, SubGaussian(self.process.sd))
                proved.append(f"Each step pays {tail} (from the env).")
                declared = replace(declared, tail=tail)
        else:
            visible = self.source.probe is not None and self.source.alike
            of_reward = known.step_range(self.source.probe) if visible else None
            steps = self.cost.known_range(of_reward, self.source.ours)
            if steps is not None:
                origin = "by definition" if steps is not of_reward else "from the env's source"
                proved.append(f"A step costs {span(steps.hull)} ({origin}).")
        remainder = Remainder(self.gamma, self.steps_ahead, declared.steps(steps))
        return replace(self._target(remainder, *proved), tail=declared.tail)

    def _target_of(self, process: DecisionProcess, scope: str) -> Target:
        if isinstance(self.declared.tail, NoisyCosts):
            raise ValueError("tail=NoisyCosts(...) is needless for a tabular env; leave it out")
        remainder = Remainder.of(process, self.gamma, self.steps_ahead)
        opening = "The" if self.process and self.process.n_actions == 1 else f"Under {scope}, the"
        total = f"{opening} total is {span(remainder.total_range)}"
        return self._target(remainder, f"{total} (from the env's tabular model).")

    def _target(self, remainder: Remainder, *proved: str) -> Target:
        words = describe(self.cost.words, self.gamma, self.horizon, self._limit)
        return self.declared.target(remainder, words, proved, negated=self.cost.spec == "reward")

    def chain(self, table: Any) -> tuple[DecisionProcess, Target]:
        """The cost process of a policy table, and the target with its tighter ranges."""
        assert isinstance(self.process, DecisionProcess)
        if self.process.n_actions == 1:
            return self.process, self.target
        if self._latest_chain is None or not np.array_equal(self._latest_chain[0], table):
            chain = self.process.under(table)
            self._latest_chain = table, chain, self._target_of(chain, "this policy")
        return self._latest_chain[1:]

    def job(self, policy: Policy) -> Job:
        process = None if policy.needs_env else self.process
        unwrapped = process is not None or self.source.bare  # so the loop does the wrappers' work
        resets = self.reset_policy
        if resets is None and unwrapped:
            resets = next(
                (p for p in self.source.reset_policies() if not isinstance(p, FixedHorizon)), None
            )
        chain, target = None, self.target
        if isinstance(process, DecisionProcess):
            table = policy.table(process.n_states, process.n_actions)
            if table is not None:
                chain, target = self.chain(table)
        longest = self._longest(target)
        if isinstance(resets, FixedHorizon):
            longest, resets = min(longest, resets.horizon), None
        # Stepping names the episode and the step at which a declared range is broken.
        ends = np.array(target.remainder.steps.hull)
        if resets is not None or outside(ends, ends, self.declared.cost_range).any():
            chain = None
        arrays = process is not None or self.source.vectorised
        stepped = _ARRAYS if arrays or self.source.vector is not None else _COPIES
        solitary = policy.solitary or (process is None and remembers(self.cost.spec))
        return Job(
            target,
            policy,
            self._store(process, 1 if solitary else self._lane_count(arrays, resets)),
            self.cost if process is None else Cost(),
            self.declared.cost_range,
            _COMPILED if chain else stepped,
            longest,
            self.episodic,
            unwrapped,
            resets,
            self._muted,
            chain,
            portable=not solitary and (unwrapped or self.source.make is not None),
            solitary=solitary,
        )

    @property
    def _muted(self) -> tuple[type, ...]:
        if self.episodic:
            return ()
        return (DefaultHorizon,) if self.reset_policy is None else (object,)

    def _longest(self, target: Target) -> int:
        longest = min(self.steps_ahead, self._limit or math.inf, self.max_steps)
        unbounded = not np.isfinite(target.unseen(*np.zeros((2, 1), dtype=int))).all()
        if self.truncation is not None:
            longest = min(longest, self.truncation)
        elif unbounded and self.horizon is None:
            faded = math.log(_NEGLIGIBLE_DISCOUNT) / math.log(self.gamma) if self.gamma else 1
            longest = min(longest, self.source.time_limit(False) or math.ceil(faded))
        return int(longest)

    def _lane_count(self, arrays: bool, resets: Any) -> int:
        size = _KNOWN_COPIES if self.source.bare else len(self.source.copies) or _OTHER_COPIES
        size = _ARRAYS.largest if arrays else size
        if resets is not None and not isinstance(resets, AgeResets):
            size = min(size, _OTHER_COPIES)  # so that a history has earlier resets in it
        return self.n_envs or size

    def _store(self, process: Process | None, size: int) -> LaneStore:
        stepped = partial(self.source.lanes, size, not self.episodic)
        store = LaneStore(stepped if process is None else partial(ProcessLanes, process, size))
        return self._stores.setdefault((process is None, size), store)

    def close(self) -> None:
        for store in self._stores.values():
            store.close()
        if self.source.env_id:
            self.source.probe.close()
