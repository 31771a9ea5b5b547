"""A function of a batch of observations."""

from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from evaluators.data.batches import as_rows
from evaluators.policies.base import ActTogether, Policy, Rows, Spaces
from evaluators.policies.function import function_facts
from evaluators.policies.introspection import (
    asks_for_rng,
    has_parameter,
    refuse_hidden_reset,
    reset_method,
    told_to_sample,
)
from evaluators.policies.stages import Stage, pipeline
from mcp_gym.aliases import Array

#: The methods of a generator that can be drawn row by row, with their parameters before ``size``.
_DRAWS = {
    "random": (),
    "standard_normal": (),
    "exponential": ("scale",),
    "poisson": ("lam",),
    "beta": ("a", "b"),
    "binomial": ("n", "p"),
    "gumbel": ("loc", "scale"),
    "integers": ("low", "high"),
    "normal": ("loc", "scale"),
    "uniform": ("low", "high"),
    "choice": ("a",),
}


class Batched:
    """A function that `batched` has marked."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, *arguments: object, **options: object) -> Any:
        return self.function(*arguments, **options)


def batched(function: Callable[..., Any]) -> Batched:
    """Mark a policy as taking a batch of observations, so that many episodes can run at once.

    The function gets an array with a row for each episode, or a dict or tuple of such arrays, and
    returns an action for each row. It must treat each row by itself. That is checked, and if it
    does not, it is run on batches of one.

    If it has a parameter ``rng``, it is given a generator to draw from. Draws whose first axis is
    the batch, such as ``rng.random(len(observations))``, take each row from its episode's seed.

    It also marks a cost's or an event's function as taking many steps at once: each argument, and
    each value in ``info``, then has a row for each episode.

    Examples
    --------
    >>> from evaluators import RiskEvaluator
    >>> @batched
    ... def lean(observations):
    ...     return (observations[:, 2] + 0.5 * observations[:, 3] > 0).astype(int)
    >>> RiskEvaluator("CartPole-v1").evaluate(lean, 200, seed=0)["mean"].estimate < -450
    True
    """
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"batched takes a function of a batch of observations, got {function!r}")
    if isinstance(function, Batched):
        return function
    return Batched(function)


class BatchedPolicy(Policy):
    """A `Batched` function as a policy."""

    def __init__(
        self, marked: Batched, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
    ) -> None:
        function = marked.function
        refuse_hidden_reset(function)
        super().__init__(spaces, function_facts(function), code=function)
        self.reset = reset_method(function)
        self.wants_rng = asks_for_rng(function)
        self.follows_deterministic = has_parameter(function, "deterministic")
        self._function = function if deterministic else told_to_sample(function)
        self._stages = stages

    def for_lanes(self, width: int) -> ActTogether:
        if self.reset is not None:
            self.reset()
        prepare = pipeline(self._stages, width)
        generators = np.empty(width, dtype=object)  # that of the episode in each lane

        def rng_for(rows: Rows) -> object:
            for row in np.flatnonzero(rows.ages == 0):
                generators[rows.lanes[row]] = np.random.default_rng(int(rows.seeds[row]))
            if width == 1:
                return generators[0]
            return _RowGenerators(generators[rows.lanes])

        def act(rows: Rows) -> Array:
            count = len(rows.lanes)
            function = self._function
            if self.wants_rng:  # so it is not padded: a repeated row would draw twice
                function = partial(function, rng=rng_for(rows))
            elif width > 1:
                rows = rows.padded()
            batch = prepare(rows.observations.copy(), rows.lanes, rows.fresh)
            actions = checked_actions(function(batch), len(rows.lanes), "a batched policy")
            return actions[:count]

        return act


def checked_actions(actions: object, count: int, source: str) -> Array:
    """An action for each of ``count`` rows, in an array that the policy no longer holds."""
    rows = as_rows(actions)
    if rows.ndim == 0 or len(rows) != count:
        raise ValueError(
            f"{source} must return one action for each of {count} observations, got {actions!r}; "
            "for one at a time, pass a plain function"
        )
    return rows.copy()


class _RowGenerators:
    """Stands in for one generator, and draws each row of a result from that episode's own.

    Any other use raises, and the policy is then run on batches of one, with the real generator.
    """

    def __init__(self, generators: Array) -> None:
        self._generators = generators

    def __getattr__(self, method: str) -> Callable[..., Array]:
        if method not in _DRAWS:
            raise AttributeError(f"rng.{method} cannot be drawn row by row")
        return partial(self._draw, method)

    def _draw(self, method: str, *arguments: object, **options: Any) -> Array:
        positional = (*_DRAWS[method], "size")
        options.update(zip(positional[: len(arguments)], arguments, strict=True))
        size = options.pop("size", None)

        # A parameter that is an array has a part for each row, except the population of a choice.
        arrays = {}
        if method != "choice":
            for name in _DRAWS[method]:
                if name in options and np.ndim(options[name]) > 0:
                    arrays[name] = options.pop(name)

        if size is None:
            size = np.broadcast_shapes(*map(np.shape, arrays.values()))
        shape = tuple(np.atleast_1d(size).astype(int))
        if not shape or shape[0] != len(self._generators):
            raise ValueError(f"rng.{method} is asked for shape {shape}, not a row for each episode")
        arrays = {name: np.broadcast_to(values, shape) for name, values in arrays.items()}

        row_size = shape[1:] or None
        draws = []
        for row, generator in enumerate(self._generators):
            parts = {name: values[row] for name, values in arrays.items()}
            draws.append(getattr(generator, method)(size=row_size, **options, **parts))
        return np.array(draws)
