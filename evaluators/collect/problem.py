"""`Problem`: an env and its signals, with every range gathered and any model found."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evaluators.collect.checks.model import follows_model
from evaluators.collect.conditions import Condition
from evaluators.collect.costs import StepCost
from evaluators.collect.settings import Settings
from evaluators.collect.task import Task
from evaluators.collect.tracks import Track
from evaluators.data.assumptions import Assumption, Claim, Origin
from evaluators.data.events import EventTarget, describe_event
from evaluators.data.ranges import WHOLE_LINE, outside
from evaluators.data.sample import Kind
from evaluators.data.signals import DEFAULT_SIGNALS, Cost, Signal, When
from evaluators.data.tails import NoisyCosts, SubGaussian
from evaluators.data.target import Target, describe, period
from evaluators.policies.base import Policy
from evaluators.seeding.held import holds_any
from evaluators.simulators.models import NoModel, model_of
from evaluators.simulators.simulator import Simulator
from mcp_gym.aliases import Floats
from mcp_gym.processes import DecisionProcess, GaussianProcess, Process
from mcp_gym.remainders import Remainder, StepRange
from mcp_gym.resets import FixedHorizon, ResetPolicy

_NEGLIGIBLE_DISCOUNT = 1e-4
_KEPT = 4  # the env's own process for a few signals, and that of one policy in it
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
        self._known = [*self._known[1 - _KEPT :], (process, Remainder.of(process, gamma, horizon))]
        return self._known[-1]


class _Model(NamedTuple):
    """The env's model with one signal's costs, or else why there is none."""

    process: Process | None
    why_not: str = ""


class Problem:
    """The part of one evaluation that depends on neither the policy nor the measures.

    Attributes
    ----------
    tracks
        The signals that were asked for, by name.
    lead
        The first of them that is a sum, or else one with no name.
    process, no_model
        The model with the lead's cost, or None and the reason.
    """

    def __init__(self, settings: Settings, simulator: Simulator, solved: Solved) -> None:
        self.settings, self.simulator, self._solved = settings, simulator, solved
        self.profile = simulator.profile
        self._models: dict[str, _Model] = {}
        self.tracks = {name: self.track(name, item) for name, item in settings.signals.items()}
        sums = (track for track in self.tracks.values() if track.when is None)
        self.lead = next(sums, None) or self.track("", Cost("termination"))
        self.process, self.no_model = self._models[self.lead.name]
        if settings.model and self.process is None:
            raise ValueError(
                f"model=True, but {self.profile.name} has no usable model: {self.no_model}"
            )

    @property
    def target(self) -> Target:
        """The lead's, for any policy."""
        return self.lead.target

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

    def track(self, name: str, signal: Signal, *, lenient: bool = False) -> Track:
        """A signal in this env, under any policy."""
        reader = _reader(name, signal, lenient)
        if self.profile.normalises_rewards and not (reader.key or reader.spec == "termination"):
            raise ValueError(
                "env is wrapped in NormalizeReward, whose rewards depend on earlier episodes; "
                "evaluate without that wrapper"
            )
        try:
            self._models[name] = _Model(self._model(reader))
        except NoModel as reason:
            self._models[name] = _Model(None, str(reason))
        process = self._models[name].process
        if signal.when is not None:
            target: Target = self._event_target(reader, signal.when)
        elif isinstance(process, DecisionProcess):
            policies = "any policy" if process.n_actions > 1 else ""
            process, target = self._solve(signal, reader, process, policies)
            self._models[name] = _Model(process)
        else:
            target = self._declared_target(signal, reader, process)
        longest, cost_range = self._longest(target), signal.declared.cost_range
        return Track(name, reader, target, longest, cost_range, signal.when, process is not None)

    def process_of(self, name: str) -> DecisionProcess:
        """The tabular model with a signal's costs. It is an error if there is none."""
        process, why_not = self._models[name]
        if not isinstance(process, DecisionProcess):
            reason = why_not or "its costs are not finite in number"
            raise ValueError(
                f"an exact law needs a tabular model of {self.profile.name}, but {reason}"
            )
        return process

    def task(
        self, policy: Policy, required: Collection[str] = (), optional: Collection[str] = ()
    ) -> Task:
        """``required`` and ``optional`` are names of default signals."""
        others = [track for track in self.tracks.values() if track is not self.lead]
        others += [self.track(name, DEFAULT_SIGNALS[name]) for name in required]
        candidates = []
        for name in optional:
            track = self.track(name, DEFAULT_SIGNALS[name], lenient=True)
            if track.is_termination and self._may_terminate:
                others.append(track)
            elif not track.is_termination and self.process is None:
                candidates.append(track)
        lead, chain, resets = self.lead, None, self.reset_policy
        if isinstance(self.process, DecisionProcess) and not policy.needs_masks:
            table = policy.table(self.process.n_states, self.process.n_actions)
            if table is not None:
                chain, target = self.chain(lead, table)
                lead = replace(lead, target=target, longest=self._longest(target))
        if isinstance(resets, FixedHorizon):
            lead, *others = (_shortened(track, resets.horizon) for track in (lead, *others))
            candidates = [_shortened(track, resets.horizon) for track in candidates]
            resets = None
        ends = np.array(lead.target.remainder.steps.hull)
        # Only stepping can name the episode and the step at which a declared range is broken.
        may_break_range = outside(ends, ends, lead.cost_range).any()
        if resets is not None or may_break_range or not _only_termination(others):
            chain = None
        return Task(
            lead,
            policy,
            episodic=self.settings.episodic,
            others=tuple(others),
            whole_games=self.profile.whole_games,
            reset_policy=resets,
            chain=chain,
            candidates=tuple(candidates),
        )

    def chain(self, track: Track, table: Floats) -> tuple[DecisionProcess, Target]:
        """The cost process of a sum under a policy's table, and its target with tighter ranges."""
        process = self.process_of(track.name)
        if process.n_actions == 1:
            return process, track.target
        signal = self.settings.signals.get(track.name, Cost())
        return self._solve(signal, track.reader, process.under(table), "this policy")

    def on_model(self, task: Task) -> tuple[Process, Task]:
        """The process to step in the env's place, and the task to run on it."""
        assert self.process is not None
        if task.lead.reader.is_reward(self.profile.ours) or _only_termination(task.others):
            # The lead's costs are tabulated, as this model's negated rewards.
            return self.process, replace(task, lead=replace(task.lead, reader=StepCost()))
        return self._rewards_model, task

    @property
    def _may_terminate(self) -> bool:
        """Whether the share of episodes that terminate is worth reporting."""
        is_finite = self.settings.horizon is not None
        return is_finite and self.target.remainder.steps.ending is not None

    @cached_property
    def _rewards_model(self) -> Process:
        if self.settings.model is False:
            raise NoModel("model=False was given")
        return model_of(self.simulator, vouched=bool(self.settings.model))

    def _model(self, reader: StepCost) -> Process:
        process, ours = self._rewards_model, self.profile.ours
        if not isinstance(process, DecisionProcess):
            if not reader.is_reward(ours):
                raise NoModel("its costs are not finite in number")
            return process
        if holds_any([reader.spec], self.simulator.users_layers):
            raise NoModel("the cost function holds the env, and may read it")
        costed = reader.on_model(process, ours)
        if costed is None:
            raise NoModel("the cost reads info, or is not a fixed function of the transition")
        is_sure = self.simulator.is_bare and not reader.is_function
        if not is_sure and not follows_model(self.simulator, costed, reader):
            raise NoModel("it took a step, or paid a cost, that its table does not have")
        return costed

    def _event_target(self, reader: StepCost, when: When) -> Target:
        steps = period(self.settings.horizon, self.time_limit)
        words = describe_event(reader.words, when, steps)
        if reader.spec == "termination":
            words = f"the env terminates, and is not just truncated, within {steps}"
        return EventTarget.of(when, self.steps_ahead, words)

    def _declared_target(self, signal: Signal, reader: StepCost, process: Process | None) -> Target:
        declared, proved = signal.declared, []
        if isinstance(process, GaussianProcess):
            steps: StepRange | None = StepRange(WHOLE_LINE, None)
            if declared.tail is None and declared.cost_range == WHOLE_LINE:
                tail = NoisyCosts((process.mean,) * 2, SubGaussian(process.sd))
                proved.append(Assumption(Claim.STEP_TAIL, Origin.ENV, detail=str(tail)))
                declared = replace(declared, tail=tail)
        else:
            steps = reader.known_range(self.profile.step_range, self.profile.ours)
            if steps is not None:
                origin = Origin.SOURCE if steps is self.profile.step_range else Origin.DEFINITION
                proved.append(Assumption(Claim.STEP_RANGE, origin, steps.hull))
        remainder = Remainder(self.settings.gamma, self.steps_ahead, declared.steps(steps))
        return replace(self._target(signal, reader, remainder, proved), tail=declared.tail)

    def _solve(
        self, signal: Signal, reader: StepCost, process: DecisionProcess, policies: str
    ) -> tuple[DecisionProcess, Target]:
        if isinstance(signal.declared.tail, NoisyCosts):
            raise ValueError("tail=NoisyCosts(...) is needless for a tabular env; leave it out")
        process, remainder = self._solved.find(process, self.settings.gamma, self.steps_ahead)
        proved = Assumption(Claim.TOTAL_RANGE, Origin.MODEL, remainder.total_range, policies)
        return process, self._target(signal, reader, remainder, [proved])

    def _target(
        self, signal: Signal, reader: StepCost, remainder: Remainder, premises: list[Assumption]
    ) -> Target:
        settings = self.settings
        if self.profile.whole_games:
            premises = [*premises, _WHOLE_GAMES]
        is_return = signal.kind is Kind.RETURN
        what = reader.words
        if self.profile.ours and reader.is_reward(ours=True) and not is_return:
            what = "cost"
        words = describe(what, settings.gamma, settings.horizon, self.time_limit)
        return signal.declared.target(remainder, words, premises, negated=is_return)

    def _longest(self, target: Target) -> int:
        settings = self.settings
        longest = min(self.steps_ahead, self.time_limit or math.inf, settings.max_steps)
        unbounded = not np.isfinite(target.unseen(*np.zeros((2, 1), dtype=int))).all()
        if settings.truncation is not None:
            longest = min(longest, settings.truncation)
        elif (unbounded or isinstance(target, EventTarget)) and settings.horizon is None:
            # No number of steps bounds the rest, so stop where the env would, or where it fades.
            chain = self.profile.chain_horizon
            usual = self.simulator.lifted_limit or self.time_limit or (chain and chain.horizon)
            gamma = settings.gamma
            faded = math.log(_NEGLIGIBLE_DISCOUNT) / math.log(gamma) if gamma else 1
            longest = min(longest, usual or math.ceil(faded))
        return int(longest)


def _reader(name: str, signal: Signal, lenient: bool) -> StepCost:
    if signal.kind is Kind.RETURN:
        return StepCost("reward")
    source = f"info:{name}" if signal.source is None else signal.source
    return (Condition if signal.kind is Kind.EVENT else StepCost)(source, lenient)


def _shortened(track: Track, steps: int) -> Track:
    return replace(track, longest=min(track.longest, steps))


def _only_termination(tracks: Iterable[Track]) -> bool:
    return all(track.is_termination for track in tracks)
