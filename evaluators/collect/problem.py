"""`Problem`: an env and a cost, with every range gathered and any model found."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from evaluators.collect.checks.model import follows_model
from evaluators.collect.settings import Settings
from evaluators.collect.task import Task
from evaluators.data.assumptions import Assumption, Claim, Origin
from evaluators.data.ranges import WHOLE_LINE, outside
from evaluators.data.tails import NoisyCosts, SubGaussian
from evaluators.data.target import Target, describe
from evaluators.policies.base import Policy
from evaluators.seeding.held import holds_any
from evaluators.simulators.models import NoModel, model_of
from evaluators.simulators.simulator import Simulator
from mcp_gym.aliases import Floats
from mcp_gym.processes import DecisionProcess, GaussianProcess, Process
from mcp_gym.remainders import Remainder, StepRange
from mcp_gym.resets import FixedHorizon, ResetPolicy

_NEGLIGIBLE_DISCOUNT = 1e-4
_WHOLE_GAMES = Assumption.stated(
    "An episode and its rewards are those that the env's Monitor sees, as SB3 reports them: whole "
    "games and raw scores."
)


class Solved:
    """The latest processes with their remainders, which are slow to find for a large model."""

    def __init__(self) -> None:
        self._known: list[tuple[DecisionProcess, Remainder]] = []

    def __getstate__(self) -> dict[str, object]:
        return {"_known": []}

    def find(
        self, process: DecisionProcess, gamma: float, horizon: float
    ) -> tuple[DecisionProcess, Remainder]:
        """An equal process, whose sampler may be built already, and its remainder."""
        for known, remainder in self._known:
            if (remainder.gamma, remainder.horizon) == (gamma, horizon) and known.same_as(process):
                return known, remainder
        # The env's own process, and that of one policy in it.
        self._known = [*self._known[-1:], (process, Remainder.of(process, gamma, horizon))]
        return self._known[-1]


class Problem:
    """The part of one evaluation that depends on neither the policy nor the measures.

    Attributes
    ----------
    process, no_model
        The model with the requested cost, or None and the reason.
    """

    def __init__(self, settings: Settings, simulator: Simulator, solved: Solved) -> None:
        self.settings, self.simulator, self._solved = settings, simulator, solved
        self.profile = simulator.profile
        if self.profile.normalises_rewards and not (
            settings.cost.key or settings.cost.spec == "termination"
        ):
            raise ValueError(
                "env is wrapped in NormalizeReward, whose rewards depend on earlier episodes; "
                "evaluate without that wrapper"
            )
        self.process: Process | None = None
        self.no_model = ""
        try:
            self.process = self._model()
        except NoModel as reason:
            self.no_model = str(reason)
        if settings.model and self.process is None:
            raise ValueError(
                f"model=True, but {self.profile.name} has no usable model: {self.no_model}"
            )
        self.target = self._any_policy_target()

    @cached_property
    def time_limit(self) -> int | None:
        """The steps after which the env ends an episode, once what can be lifted is."""
        limits = [self.profile.time_limit]
        horizon = self.profile.chain_horizon
        if horizon is not None and not self.simulator.setup.lifts(horizon):
            limits.append(horizon.horizon)
        return min(filter(None, limits), default=None)

    @property
    def steps_ahead(self) -> float:
        """The horizon as a number of steps."""
        if isinstance(self.settings.horizon, int):
            return self.settings.horizon
        return self.time_limit if self.settings.episodic and self.time_limit else math.inf

    @property
    def reset_policy(self) -> ResetPolicy | None:
        """The evaluator's, or else the env's own."""
        return self.settings.reset_policy or self.profile.reset_policy

    def task(self, policy: Policy) -> Task:
        chain, target, resets = None, self.target, self.reset_policy
        if isinstance(self.process, DecisionProcess) and not policy.needs_masks:
            table = policy.table(self.process.n_states, self.process.n_actions)
            if table is not None:
                chain, target = self.chain(table)
        longest = self._longest(target)
        if isinstance(resets, FixedHorizon):
            longest, resets = min(longest, resets.horizon), None
        cost_range = self.settings.declared.cost_range
        ends = np.array(target.remainder.steps.hull)
        # Only stepping can name the episode and the step at which a declared range is broken.
        if resets is not None or outside(ends, ends, cost_range).any():
            chain = None
        return Task(
            target,
            policy,
            self.settings.cost,
            cost_range,
            longest,
            episodic=self.settings.episodic,
            whole_games=self.profile.whole_games,
            reset_policy=resets,
            chain=chain,
        )

    def chain(self, table: Floats) -> tuple[DecisionProcess, Target]:
        """The cost process of a policy's table, and the target with its tighter ranges."""
        assert isinstance(self.process, DecisionProcess)
        if self.process.n_actions == 1:
            return self.process, self.target
        return self._solve(self.process.under(table), "this policy")

    def _model(self) -> Process:
        settings, ours = self.settings, self.profile.ours
        if settings.model is False:
            raise NoModel("model=False was given")
        process = model_of(self.simulator, vouched=bool(settings.model))
        if not isinstance(process, DecisionProcess):
            if not settings.cost.is_reward(ours):
                raise NoModel("its costs are not finite in number")
            return process
        if holds_any([settings.cost.spec], self.simulator.users_layers):
            raise NoModel("the cost function holds the env, and may read it")
        costed = settings.cost.on_model(process, ours)
        if costed is None:
            raise NoModel("the cost reads info, or is not a fixed function of the transition")
        is_sure = self.simulator.is_bare and not settings.cost.is_function
        if not is_sure and not follows_model(self.simulator, costed, settings.cost):
            raise NoModel("it took a step, or paid a cost, that its table does not have")
        return costed

    def _any_policy_target(self) -> Target:
        if isinstance(self.process, DecisionProcess):
            policies = "any policy" if self.process.n_actions > 1 else ""
            self.process, target = self._solve(self.process, policies)
            return target
        declared, proved = self.settings.declared, []
        if isinstance(self.process, GaussianProcess):
            steps: StepRange | None = StepRange(WHOLE_LINE, None)
            if declared.tail is None and declared.cost_range == WHOLE_LINE:
                tail = NoisyCosts((self.process.mean,) * 2, SubGaussian(self.process.sd))
                proved.append(Assumption(Claim.STEP_TAIL, Origin.ENV, detail=str(tail)))
                declared = replace(declared, tail=tail)
        else:
            steps = self.settings.cost.known_range(self.profile.step_range, self.profile.ours)
            if steps is not None:
                origin = Origin.SOURCE if steps is self.profile.step_range else Origin.DEFINITION
                proved.append(Assumption(Claim.STEP_RANGE, origin, steps.hull))
        remainder = Remainder(self.settings.gamma, self.steps_ahead, declared.steps(steps))
        return replace(self._target(remainder, proved), tail=declared.tail)

    def _solve(self, process: DecisionProcess, policies: str) -> tuple[DecisionProcess, Target]:
        if isinstance(self.settings.declared.tail, NoisyCosts):
            raise ValueError("tail=NoisyCosts(...) is needless for a tabular env; leave it out")
        process, remainder = self._solved.find(process, self.settings.gamma, self.steps_ahead)
        proved = Assumption(Claim.TOTAL_RANGE, Origin.MODEL, remainder.total_range, policies)
        return process, self._target(remainder, [proved])

    def _target(self, remainder: Remainder, premises: list[Assumption]) -> Target:
        settings = self.settings
        if self.profile.whole_games:
            premises = [*premises, _WHOLE_GAMES]
        words = describe(settings.cost.words, settings.gamma, settings.horizon, self.time_limit)
        negated = settings.cost.spec == "reward"
        return settings.declared.target(remainder, words, premises, negated=negated)

    def _longest(self, target: Target) -> int:
        settings = self.settings
        longest = min(self.steps_ahead, self.time_limit or math.inf, settings.max_steps)
        unbounded = not np.isfinite(target.unseen(*np.zeros((2, 1), dtype=int))).all()
        if settings.truncation is not None:
            longest = min(longest, settings.truncation)
        elif unbounded and settings.horizon is None:
            # No number of steps bounds the rest, so stop where the env would, or where it fades.
            chain = self.profile.chain_horizon
            usual = self.simulator.lifted_limit or self.time_limit or (chain and chain.horizon)
            gamma = settings.gamma
            faded = math.log(_NEGLIGIBLE_DISCOUNT) / math.log(gamma) if gamma else 1
            longest = min(longest, usual or math.ceil(faded))
        return int(longest)
