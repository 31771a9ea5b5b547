"""From any policy that can say so, to how likely it is to take each logged action."""

import os
import reprlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import numpy as np

from evaluators.data.batches import singles
from evaluators.data.decisions import first_steps
from evaluators.policies.batched import Batched
from evaluators.policies.forms import PolicyLike, is_sb3
from evaluators.policies.introspection import (
    asks_for_rng,
    comes_from,
    function_name,
    refuse_hidden_reset,
    reset_method,
)
from evaluators.policies.logged_steps import (
    NO_DENSITY,
    Likelihoods,
    LoggedSteps,
    logarithms,
    manner,
    matches,
)
from evaluators.policies.modes import is_torch_module
from evaluators.policies.outputs import is_tensor
from evaluators.policies.stages import PolicyInput, Stage, take_rows
from evaluators.policies.table_likelihoods import is_table, table_probabilities
from evaluators.seeding.generators import DrawWatch, isolated
from evaluators.seeding.held import held_generators
from mcp_gym.aliases import Array, Floats, Observation

if TYPE_CHECKING:
    import pandas as pd


class SupportsLogProb(Protocol):
    """A torch distribution."""

    @property
    def log_prob(self) -> Callable[..., object]: ...


#: Anything that a user may pass as a log's behaviour or target policy. A string names a column.
LoggedPolicyLike: TypeAlias = Union[PolicyLike, SupportsLogProb, "pd.DataFrame", "pd.Series[Any]"]

#: How many steps, or episodes, a policy is asked about a second time.
_SPOT_CHECKS = 16
#: By this much, a log-probability may differ in a batch of another size.
_BATCH_ROUNDING = 1e-3
_FORMS = (
    "a column's name, a table, an SB3 model, a torch distribution, or a function or module that "
    "returns a torch distribution or a discrete action"
)


def likelihoods_of(
    policy: LoggedPolicyLike,
    choices: LoggedSteps,
    *,
    deterministic: bool = False,
    stages: Sequence[Stage] = (),
) -> Likelihoods:
    """How likely a policy is to take each logged action.

    With ``deterministic``, a network takes its likeliest action. ``stages`` are those of the env.
    """
    if is_sb3(policy):
        from evaluators.policies.sb3.likelihoods import agent_likelihoods

        return agent_likelihoods(policy, choices, deterministic, stages)
    if _is_distribution(policy):
        return _of_fixed_distribution(policy, choices, deterministic)
    if is_table(policy):
        return Likelihoods(logarithms(table_probabilities(policy, choices)), "a table")
    if isinstance(policy, type | os.PathLike) or not callable(policy):
        raise TypeError(f"a policy for a log must be {_FORMS}; got {reprlib.repr(policy)}")
    return _of_code(policy, choices, deterministic, stages)


def _is_distribution(value: object) -> bool:
    return comes_from(value, "torch.distributions.")


class _OutputReader:
    """Reads a batch of a policy's outputs as a torch distribution, or as sure discrete actions."""

    def __init__(self, name: str, choices: LoggedSteps, deterministic: bool) -> None:
        self.name = name
        self.choices = choices
        #: The name, and how the policy acts if it turns out to have a distribution.
        self.described = name
        self._deterministic = deterministic
        self._has_checked_actions = False

    def log_probs(self, output: object, actions: Array) -> Floats:
        """The log-probability of each row's logged action."""
        if _is_distribution(output):
            log_probs = self._of_distribution(output, actions)
        else:
            log_probs = self._of_sure_actions(output, actions)
        self._has_checked_actions = True  # all of the log's, so once is enough
        return log_probs

    def _of_distribution(self, distribution: Any, actions: Array) -> Floats:
        from evaluators.policies.pytorch.likelihoods import check_actions, log_probs_under

        if not self._has_checked_actions:
            check_actions(distribution, self.name, self.choices, self._deterministic)
        self.described = f"{self.name}, {manner(self._deterministic)}"
        return log_probs_under(distribution, actions, deterministic=self._deterministic)

    def _of_sure_actions(self, output: Any, actions: Array) -> Floats:
        chosen = np.asarray(output.numpy(force=True) if is_tensor(output) else output)
        both_are_floats = chosen.dtype.kind == "f" and actions.dtype.kind == "f"
        if both_are_floats and chosen.size == actions.size:
            raise ValueError(f"{self.name} {NO_DENSITY}")
        if chosen.dtype.kind not in "iubU":
            raise ValueError(
                f"{self.name} returns {reprlib.repr(output)}, which is neither a torch "
                "distribution nor discrete actions; for probabilities or logits, return "
                "torch.distributions.Categorical of them"
            )
        are_labels = chosen.dtype.kind == "U"
        if not are_labels and not self._has_checked_actions:
            self.choices.require_whole_actions(f"{self.name} takes discrete ones")
        return logarithms(matches(chosen, actions))


def _of_fixed_distribution(
    distribution: Any, choices: LoggedSteps, deterministic: bool
) -> Likelihoods:
    """One distribution for every step, whatever is observed."""
    from evaluators.policies.pytorch.distributions import with_rows

    name = f"a fixed {type(distribution).__name__} distribution"
    reader = _OutputReader(name, choices, deterministic)
    log_probs = np.empty(len(choices))
    for steps, _ in choices.batches():
        repeated = with_rows(distribution, len(steps))
        log_probs[steps] = reader.log_probs(repeated, choices.actions[steps])
    return Likelihoods(log_probs, reader.described)


def _of_code(
    policy: Callable[..., object],
    choices: LoggedSteps,
    deterministic: bool,
    stages: Sequence[Stage],
) -> Likelihoods:
    """A function or module of the user's, which must draw no random numbers."""
    function: Any = policy.function if isinstance(policy, Batched) else policy
    reader = _OutputReader(function_name(function), choices, deterministic)
    draws = ValueError(f"{reader.name} draws at random, and gives no probabilities; pass {_FORMS}")
    if asks_for_rng(function):
        raise draws
    refuse_hidden_reset(function)
    takes_batches = isinstance(policy, Batched) or is_torch_module(policy)
    if takes_batches and reset_method(function) is not None:  # a batch mixes episodes
        raise ValueError(
            f"{reader.name} has a reset(), and so may have memory; give its probabilities as a "
            "column"
        )
    generators = held_generators(function)
    with isolated(generators), DrawWatch(generators) as watch:
        if isinstance(policy, Batched):
            log_probs = _in_batches(function, reader, stages)
        elif is_torch_module(policy):
            from evaluators.policies.pytorch.likelihoods import as_batch_function

            with as_batch_function(function, deterministic) as forward:
                log_probs = _in_batches(forward, reader, stages)
        elif stages:
            raise ValueError(
                f"under vector wrappers, {reader.name} must take a batch (evaluators.batched)"
            )
        else:
            log_probs = _step_by_step(function, reader)
        if watch.drew():
            raise draws
    return Likelihoods(log_probs, reader.described)


def _in_batches(
    function: Callable[[PolicyInput], object], reader: _OutputReader, stages: Sequence[Stage]
) -> Floats:
    """The log-probabilities under a function of a batch of observations."""
    choices = reader.choices
    log_probs = np.empty(len(choices))
    for steps, batch in choices.batches(stages):
        log_probs[steps] = reader.log_probs(function(batch), choices.actions[steps])

    # The batches mixed episodes, which is right only if each row's answer is its own.
    steps, batch = next(choices.batches(stages))
    for row in _spot_checks(len(steps)):
        step = int(steps[row])
        alone = reader.log_probs(function(take_rows(batch, [row])), choices.actions[[step]])
        if not np.allclose(alone, log_probs[step], rtol=_BATCH_ROUNDING, atol=_BATCH_ROUNDING):
            choices.refuse(
                step,
                f"{reader.name} answers otherwise when it is asked about this step alone, so it "
                "has memory or noise, or mixes the rows of a batch; give its probabilities as a "
                "column",
            )
    return log_probs


def _step_by_step(function: Callable[[Observation], object], reader: _OutputReader) -> Floats:
    """The log-probabilities under a function of one observation.

    It is shown each episode's observations in order, so it may remember them until a reset.
    """
    choices = reader.choices
    reset = reset_method(function)
    firsts = first_steps(choices.counts)

    def of_episode(episode: int) -> Floats:
        steps = slice(firsts[episode], firsts[episode] + choices.counts[episode])
        if reset is not None:
            reset()
        observations = singles(choices.observations[steps].copy())
        outputs = [function(observation) for observation in observations]
        return _of_single_outputs(outputs, choices.actions[steps], reader)

    by_episode = [of_episode(episode) for episode in range(len(firsts))]
    for episode in _spot_checks(len(firsts)):
        if not np.array_equal(of_episode(episode), by_episode[episode]):
            choices.refuse(
                int(firsts[episode]),
                f"{reader.name} answers otherwise when it is shown this episode again, so it "
                "remembers other episodes; give it a reset() that clears its memory",
            )
    return np.concatenate(by_episode)


def _of_single_outputs(outputs: list[Any], actions: Array, reader: _OutputReader) -> Floats:
    """The log-probabilities under outputs that are each for one observation."""
    if not _is_distribution(outputs[0]):
        return reader.log_probs(np.array(outputs), actions)
    from evaluators.policies.pytorch.distributions import with_rows

    # Distributions cannot be stacked, so each is read as a batch of one.
    log_probs = [
        reader.log_probs(with_rows(distribution, 1), actions[[step]])
        for step, distribution in enumerate(outputs)
    ]
    return np.concatenate(log_probs)


def _spot_checks(count: int) -> list[int]:
    """A few evenly spread places to check again, backwards so that their history differs."""
    places = np.linspace(0, count - 1, _SPOT_CHECKS).astype(int)
    return sorted(set(places.tolist()), reverse=True)
