"""A function of a batch of observations."""

from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from evaluators.data.batches import as_rows
from evaluators.policies.base import (
    ActTogether,
    Policy,
    Rows,
    Spaces,
    asks_for_rng,
    function_name,
    reset_method,
)
from evaluators.policies.stages import Stage, pipeline
from mcp_gym.aliases import Array

#: The methods of a generator that can be served row by row, with the parameters before ``size``.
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

    def __call__(self, *arguments: Any, **options: Any) -> Any:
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
    return function if isinstance(function, Batched) else Batched(function)


class BatchedPolicy(Policy):
    def __init__(self, marked: Batched, spaces: Spaces, stages: Sequence[Stage]) -> None:
        function = marked.function
        super().__init__(spaces, {"kind": "function", "name": function_name(function)}, function)
        self._function, self._stages = function, stages
        self.reset, self.wants_rng = reset_method(function), asks_for_rng(function)

    def for_lanes(self, width: int) -> ActTogether:
        if self.reset is not None:
            self.reset()
        prepare = pipeline(self._stages, width)
        generators = np.empty(width, dtype=object)

        def act(rows: Rows) -> Array:
            count, function = len(rows.lanes), self._function
            if self.wants_rng:
                for row in np.flatnonzero(rows.ages == 0):
                    generators[rows.lanes[row]] = np.random.default_rng(int(rows.seeds[row]))
                rng = generators[0] if width == 1 else _RowGenerators(generators[rows.lanes])
                function = partial(function, rng=rng)
            elif width > 1:
                rows = rows.padded()
            batch = prepare(rows.observations.copy(), rows.lanes, rows.fresh)
            return checked_actions(function(batch), len(rows.lanes), "a batched policy")[:count]

        return act


def checked_actions(actions: Any, count: int, source: str) -> Array:
    """An action for each row, in an array that the policy no longer holds."""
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

    def _draw(self, method: str, *arguments: Any, **options: Any) -> Array:
        names = (*_DRAWS[method], "size")
        options |= dict(zip(names[: len(arguments)], arguments, strict=True))
        size = options.pop("size", None)
        # The population of a choice is the same for every row.
        arrays = {
            name: options.pop(name)
            for name in _DRAWS[method]
            if method != "choice" and np.ndim(options.get(name, 0))
        }
        if size is None:
            size = np.broadcast_shapes(*map(np.shape, arrays.values()))
        shape = tuple(np.atleast_1d(size).astype(int))
        if shape[:1] != (len(self._generators),):
            raise ValueError(f"rng.{method} is asked for shape {shape}, not a row for each episode")
        arrays = {name: np.broadcast_to(values, shape) for name, values in arrays.items()}
        return np.array(
            [
                getattr(generator, method)(
                    size=shape[1:] or None,
                    **options,
                    **{name: values[row] for name, values in arrays.items()},
                )
                for row, generator in enumerate(self._generators)
            ]
        )
