"""`Problem`: an env and its signals, with every range gathered and any model found."""

import math
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evaluators.collect.checks.model import follows_model
from evaluators.collect.costs import CostReader
from evaluators.collect.events import EventReader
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
from evaluators.seeding.held import env_with_physics, holds_any, is_env
from evaluators.simulators.models import NoModel, model_of
from evaluators.simulators.simulator import Simulator
from mcp_gym.aliases import Floats
from mcp_gym.processes import DecisionProcess, GaussianProcess, Process
from mcp_gym.remainders import Remainder, StepRange
from mcp_gym.resets import FixedHorizon, ResetPolicy

_NEGLIGIBLE_DISCOUNT = 1e-4
_PROCESSES_KEPT = 4  # the env's own process for a few signals, and that of one policy in it
_WHOLE_GAMES = Assumption.stated(
    "An episode and its rewards are those that the env's Monitor sees, as SB3 reports them: whole "
    "games and raw scores."
)


class RemainderCache:
    """A cache of the latest processes' remainders, which are slow to find for a large model."""

    def __init__(self) -> None:
        self._known: deque[tuple[DecisionProcess, Remainder]] = deque(maxlen=_PROCESSES_KEPT)

    def __reduce__(self) -> tuple[type["RemainderCache"], tuple[()]]:
        return RemainderCache, ()  # a copy starts empty

    def find(
        self, process: DecisionProcess, gamma: float, horizon: float
    ) -> tuple[DecisionProcess, Remainder]:
        """An equal process, whose sampler may be built already, and its remainder."""
        for known, remainder in self._known:
            if remainder.gamma == gamma and remainder.horizon == horizon and known.same_as(process):
                return known, remainder
        remainder = Remainder.of(process, gamma, horizon)
        self._known.append((process, remainder))
        return process, remainder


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
        The first of them that is a sum, or else a stand-in with no name.
    process
        The env's model with the lead's costs, if it has one.
    """

    def __init__(self, settings: Settings, simulator: Simulator, solved: RemainderCache) -> None:
        self.settings = settings
        self.simulator = simulator
        self.profile = simulator.profile
        self._solved = solved
        self._models: dict[str, _Model] = {}
        self.tracks = {name: self._track(name, item) for name, item in settings.signals.items()}
        sums = [track for track in self.tracks.values() if track.when is None]
        self.lead = sums[0] if sums else self._track("", Cost("termination"))
        self.process, why_not = self._models[self.lead.name]
        if settings.model and self.process is None:
            raise ValueError(f"model=True, but {self.profile.name} has no usable model: {why_not}")

    @property
    def target(self) -> Target:
        """The lead's, for any policy."""
        return self.lead.target

    @cached_property
    def time_limit(self) -> int | None:
        """The steps after which the env ends an episode, not counting limits that are lifted."""
        limits = [self.profile.time_limit]
        horizon = self.profile.chain_horizon
        if horizon is not None and not self.simulator.setup.lifts(horizon):
            limits.append(horizon.horizon)
        return min((limit for limit in limits if limit), default=None)

    @property
    def steps_ahead(self) -> float:
        """The horizon as a number of steps, which may be infinite."""
        if isinstance(self.settings.horizon, int):
            return self.settings.horizon
        if self.settings.episodic and self.time_limit:
            return self.time_limit
        return math.inf

    @property
    def reset_policy(self) -> ResetPolicy | None:
        """The evaluator's, or else the env's own."""
        return self.settings.reset_policy or self.profile.reset_policy

    # Adding a policy.

    def task(
        self, policy: Policy, required: Collection[str] = (), optional: Collection[str] = ()
    ) -> Task:
        """The task of running a policy here.

        ``required`` and ``optional`` name default signals to add. An optional one is kept only if
        the env has it.
        """
        others = [track for track in self.tracks.values() if track is not self.lead]
        others += [self._track(name, DEFAULT_SIGNALS[name]) for name in required]
        candidates = []
        for name in optional:
            track = self._track(name, DEFAULT_SIGNALS[name], lenient=True)
            if track.is_termination and self._may_terminate:
                others.append(track)
            elif not track.is_termination and self.process is None:
                candidates.append(track)

        lead, chain = self._lead_under(policy)
        reset_policy = self.reset_policy
        if isinstance(reset_policy, FixedHorizon):  # which is no more than a limit on steps
            steps = reset_policy.horizon
            lead = _shortened(lead, steps)
            others = [_shortened(track, steps) for track in others]
            candidates = [_shortened(track, steps) for track in candidates]
            reset_policy = None

        # The compiled engine knows one sum and termination. It cannot apply a reset policy, nor
        # name the episode and the step at which a declared range is broken.
        if reset_policy is not None or not _only_termination(others) or _may_break_range(lead):
            chain = None
        return Task(
            lead,
            policy,
            episodic=self.settings.episodic,
            others=tuple(others),
            whole_games=self.profile.whole_games,
            reset_policy=reset_policy,
            chain=chain,
            candidates=tuple(candidates),
        )

    def _lead_under(self, policy: Policy) -> tuple[Track, DecisionProcess | None]:
        """The lead with tighter ranges and its cost process, if env and policy are both tables."""
        if not isinstance(self.process, DecisionProcess) or policy.needs_masks:
            return self.lead, None
        table = policy.table(self.process.n_states, self.process.n_actions)
        if table is None:
            return self.lead, None
        chain, target = self.chain(self.lead, table)
        return replace(self.lead, target=target, longest=self._longest(target)), chain

    @property
    def _may_terminate(self) -> bool:
        """Whether the share of episodes that terminate is worth reporting."""
        is_finite = self.settings.horizon is not None
        return is_finite and self.target.remainder.steps.ending is not None

    # The env's model.

    def process_of(self, name: str) -> DecisionProcess:
        """The tabular model with a signal's costs. It is an error if there is none."""
        process, why_not = self._models[name]
        if not isinstance(process, DecisionProcess):
            reason = why_not or "its costs are not finite in number"
            raise ValueError(
                f"an exact law needs a tabular model of {self.profile.name}, but {reason}"
            )
        return process

    def chain(self, track: Track, table: Floats) -> tuple[DecisionProcess, Target]:
        """The cost process of a sum under a policy's table, and its target with tighter ranges."""
        process = self.process_of(track.name)
        if process.n_actions == 1:
            return process, track.target
        signal = self.settings.signals.get(track.name, Cost())
        return self._solved_target(signal, track.reader, process.under(table), "this policy")

    def on_model(self, task: Task) -> tuple[Process, Task]:
        """The process to step in the env's place, and the task to run on it."""
        assert self.process is not None
        if task.lead.reader.is_reward(self.profile.ours) or _only_termination(task.others):
            # The lead's costs are tabulated, as this model's negated rewards.
            return self.process, replace(task, lead=replace(task.lead, reader=CostReader()))
        return self._rewards_model, task  # the other signals may read the env's own rewards

    @cached_property
    def _rewards_model(self) -> Process:
        """The model whose costs are the env's negated rewards. Raises `NoModel`."""
        if self.settings.model is False:
            raise NoModel("model=False was given")
        return model_of(self.simulator, vouched=bool(self.settings.model))

    def _model_for(self, reader: CostReader) -> Process:
        """The model whose costs are those of a signal. Raises `NoModel`."""
        process = self._rewards_model
        if not isinstance(process, DecisionProcess):
            if not reader.is_reward(self.profile.ours):
                raise NoModel("its costs are not finite in number")
            return process
        if holds_any(reader.reach.objects, self.simulator.users_layers):
            raise NoModel("the cost function holds the env, and may read it")
        if reader.may_remember:
            raise NoModel(
                "the cost function can keep something from one step to the next; if it does not, "
                "write it for arrays and mark it with batched"
            )
        with_costs = reader.on_model(process, self.profile.ours)
        if with_costs is None:
            raise NoModel("the cost reads info, or is not a fixed function of the transition")
        is_known_code = self.simulator.is_bare and not reader.is_function
        if not is_known_code and not follows_model(self.simulator, with_costs, reader):
            raise NoModel("it took a step, or paid a cost, that its table does not have")
        return with_costs

    # Each signal's target: what its total means, and what is proved or declared of its range.

    def _track(self, name: str, signal: Signal, *, lenient: bool = False) -> Track:
        """A signal in this env, under any policy. Its model is kept in `_models`."""
        reader = _reader(name, signal, lenient)
        may_read_reward = not (reader.key or reader.spec == "termination")
        if self.profile.normalises_rewards and may_read_reward:
            raise ValueError(
                "env is wrapped in NormalizeReward, whose rewards depend on earlier episodes; "
                "evaluate without that wrapper"
            )
        self._refuse_other_env(reader)
        try:
            model = _Model(self._model_for(reader))
        except NoModel as reason:
            model = _Model(None, str(reason))

        if signal.when is not None:
            target: Target = self._event_target(reader, signal.when)
        elif isinstance(model.process, DecisionProcess):
            policies = "any policy" if model.process.n_actions > 1 else ""
            process, target = self._solved_target(signal, reader, model.process, policies)
            model = _Model(process)
        else:
            target = self._declared_target(signal, reader, model.process)
        self._models[name] = model
        return Track(
            name,
            reader,
            target,
            longest=self._longest(target),
            cost_range=signal.declared.cost_range,
            when=signal.when,
            fits_model=model.process is not None,
        )

    def _refuse_other_env(self, reader: CostReader) -> None:
        """A function that reads an env which nobody steps would report that nothing happens."""
        layers = self.simulator.users_layers
        knows_what_runs = self.simulator.builds or layers
        if self.profile.is_jax or not knows_what_runs:  # a JAX env has no state to read
            return
        for item in reader.reach.objects:
            env = item if is_env(item) else env_with_physics(item)
            if env is not None and not holds_any([env], layers):
                raise ValueError(
                    f"{reader.function_name}() reads an env other than the one that is evaluated, "
                    "which would never move. Pass that very env to the evaluator, or have the env "
                    "put the value in info; if you need only a constant of it, copy that out first"
                )

    def _event_target(self, reader: CostReader, when: When) -> Target:
        steps = period(self.settings.horizon, self.time_limit)
        if reader.spec == "termination":
            words = f"the env terminates, and is not just truncated, within {steps}"
        else:
            words = describe_event(reader.words, when, steps)
        premises = (_WHOLE_GAMES,) if self.profile.whole_games else ()
        return EventTarget.of(when, self.steps_ahead, words, premises)

    def _declared_target(
        self, signal: Signal, reader: CostReader, process: Process | None
    ) -> Target:
        """The target of a sum with no table, from what is known or declared of one step."""
        declared = signal.declared
        proved = []
        if isinstance(process, GaussianProcess):
            steps: StepRange | None = StepRange(WHOLE_LINE, None)
            if declared.tail is None and declared.cost_range == WHOLE_LINE:
                tail = NoisyCosts((process.mean, process.mean), SubGaussian(process.sd))
                proved.append(Assumption(Claim.STEP_TAIL, Origin.ENV, detail=str(tail)))
                declared = replace(declared, tail=tail)
        else:
            steps = reader.known_range(self.profile.step_range, self.profile.ours)
            if steps is not None:
                origin = Origin.SOURCE if steps is self.profile.step_range else Origin.DEFINITION
                proved.append(Assumption(Claim.STEP_RANGE, origin, steps.hull))
        remainder = Remainder(self.settings.gamma, self.steps_ahead, declared.steps(steps))
        return replace(self._sum_target(signal, reader, remainder, proved), tail=declared.tail)

    def _solved_target(
        self, signal: Signal, reader: CostReader, process: DecisionProcess, policies: str
    ) -> tuple[DecisionProcess, Target]:
        """An equal process, and the target that its table proves for the ``policies`` named."""
        if isinstance(signal.declared.tail, NoisyCosts):
            raise ValueError("tail=NoisyCosts(...) is needless for a tabular env; leave it out")
        process, remainder = self._solved.find(process, self.settings.gamma, self.steps_ahead)
        proved = Assumption(Claim.TOTAL_RANGE, Origin.MODEL, remainder.total_range, policies)
        return process, self._sum_target(signal, reader, remainder, [proved])

    def _sum_target(
        self, signal: Signal, reader: CostReader, remainder: Remainder, premises: list[Assumption]
    ) -> Target:
        if self.profile.whole_games:
            premises = [*premises, _WHOLE_GAMES]
        is_return = signal.kind is Kind.RETURN
        what = reader.words
        if self.profile.ours and reader.is_reward(ours=True) and not is_return:
            what = "cost"
        words = describe(what, self.settings.gamma, self.settings.horizon, self.time_limit)
        return signal.declared.target(remainder, words, premises, negated=is_return)

    def _longest(self, target: Target) -> int:
        """The most steps of an episode that are worth running for a target."""
        settings = self.settings
        longest = min(self.steps_ahead, self.time_limit or math.inf, settings.max_steps)
        if settings.truncation is not None:
            return int(min(longest, settings.truncation))
        start = np.zeros(1, dtype=int)  # as the age, and as the state
        is_bounded = np.isfinite(target.unseen(start, start)).all()
        rest_fades = is_bounded and not isinstance(target, EventTarget)
        if settings.horizon is None and not rest_fades:
            return int(min(longest, self._usual_length))
        return int(longest)

    @property
    def _usual_length(self) -> int:
        """Where to stop if no number of steps bounds the rest: where the env would, if anywhere."""
        limit = self.simulator.lifted_limit or self.time_limit
        if limit:
            return limit
        if self.profile.chain_horizon is not None:
            return self.profile.chain_horizon.horizon
        if self.settings.gamma == 0:
            return 1
        return math.ceil(math.log(_NEGLIGIBLE_DISCOUNT) / math.log(self.settings.gamma))


def _reader(name: str, signal: Signal, lenient: bool) -> CostReader:
    if signal.kind is Kind.RETURN:
        return CostReader("reward")
    source = f"info:{name}" if signal.source is None else signal.source
    if signal.kind is Kind.EVENT:
        return EventReader(source, lenient)
    return CostReader(source, lenient)


def _shortened(track: Track, steps: int) -> Track:
    return replace(track, longest=min(track.longest, steps))


def _only_termination(tracks: Iterable[Track]) -> bool:
    return all(track.is_termination for track in tracks)


def _may_break_range(track: Track) -> bool:
    """Whether a step can cost something outside the range that the user declared."""
    extremes = np.array(track.target.remainder.steps.hull)
    return bool(outside(extremes, extremes, track.cost_range).any())
