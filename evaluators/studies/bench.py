"""`Bench`: an env and its signals, on which any policy can be set up and studied."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from evaluators.collect.problem import Problem, RemainderCache
from evaluators.collect.settings import Settings
from evaluators.collect.workers import WorkersOption
from evaluators.data.signals import Return, wanted_events
from evaluators.policies.forms import PolicyLike, adapt, env_kwargs_of, is_agent, wrappers_of
from evaluators.simulators.source import Source
from evaluators.studies.subject import Subject


class Bench:
    """Everything of an evaluator that does not depend on the policy or on the question.

    Attributes
    ----------
    targets, process
        Each signal's target for any policy, and the model if there is one, as the env was at first.
    wanted
        The events of which more is better.
    """

    def __init__(
        self, source: Source, settings: Settings, *, workers: WorkersOption, tail_resets: bool
    ) -> None:
        self.source = source
        self.settings = settings
        self.wanted = wanted_events(settings.signals)
        self._workers = workers
        self._tail_resets = tail_resets
        self._solved = RemainderCache()
        # The env is opened now, so that contradictory arguments are refused at once.
        with source.opened(settings.setup) as simulator:
            problem = Problem(settings, simulator, self._solved)
        self.targets = {name: track.target for name, track in problem.tracks.items()}
        self.process = problem.process

    @contextmanager
    def set_up(
        self,
        policy: PolicyLike,
        deterministic: bool,
        env_kwargs: Mapping[str, object] | None = None,
    ) -> Iterator[Subject]:
        """The policy in the env as it is now, with the wrappers and arguments that it brings.

        A saved agent brings those that it was trained with. ``env_kwargs`` replaces its arguments.
        """
        if is_agent(policy) and policy.env_kwargs:
            self.source.refuse_conflicts(env_kwargs_of(policy), policy.env_id)
        if env_kwargs is None:
            env_kwargs = env_kwargs_of(policy)
        source = self.source.with_defaults(env_kwargs)
        setup = self.settings.setup._replace(wrappers=wrappers_of(policy))
        with source.opened(setup) as simulator:
            source.refuse_lacking(env_kwargs, simulator.profile)
            problem = Problem(self.settings, simulator, self._solved)
            adapted = adapt(policy, problem.profile.spaces, simulator.stages, deterministic)
            yield Subject(
                adapted, problem, source, workers=self._workers, tail_resets=self._tail_resets
            )

    def with_whole_episodes(self) -> "Bench":
        """The same, but no episode is cut short for missing the tail."""
        bench = copy.copy(self)
        bench._tail_resets = False
        return bench

    def in_scenario(self, arguments: Mapping[str, object]) -> "Bench":
        """The same, with these arguments for the env. Close its ``source`` afterwards."""
        bench = copy.copy(self)
        bench.source = self.source.with_arguments(arguments)
        return bench

    def for_returns(self, steps: int | None) -> "Bench":
        """The same env, with the undiscounted reward of whole episodes, or of at most ``steps``."""
        bench = copy.copy(self)
        bench.settings = replace(
            self.settings,
            signals={"return": Return()},
            gamma=1.0,
            horizon=steps or "episode",
            reset_policy=None,
            truncation=None,
            must_end=steps is None,
        )
        return bench
