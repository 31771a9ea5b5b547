"""`Policy`: what the episode loops ask of any policy."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from evaluators.data.batches import singles, stacked
from evaluators.policies.modes import in_eval_mode
from evaluators.seeding.generators import seed_each
from evaluators.seeding.held import held_generators
from evaluators.seeding.noise import Noise
from evaluators.seeding.seeds import Seeds
from mcp_gym.aliases import Array, Bools, Floats, Ints, Keys

#: Torch rounds a row in the same way in any batch whose size is a multiple of this.
ROWS_AT_ONCE = 8
TORCH_MODULE = "torch.nn.modules.module"


class Spaces(NamedTuple):
    """The spaces of one copy of an env."""

    observation: Space[Any]
    action: Space[Any]


class Rows(NamedTuple):
    """The running episodes at one step, a row each.

    Attributes
    ----------
    lanes
        Where each runs. An episode keeps its lane, and a later one may then take it.
    seeds, ages
        Each episode's policy seed, and the steps that it has taken.
    fresh
        Whether it has just begun, or has just begun a new life.
    masks
        The legal actions, if the policy asks for them.
    """

    observations: Array
    lanes: Ints
    seeds: Keys
    ages: Ints
    fresh: Bools
    masks: Array | None = None

    @classmethod
    def of_states(cls, states: Ints) -> "Rows":
        """Each state as the start of an episode."""
        count = len(states)
        zeros = np.zeros(count, np.intp)
        return cls(states, np.arange(count), zeros.astype(np.uint64), zeros, np.ones(count, bool))

    def noise(self) -> Noise:
        return Noise(self.seeds, self.ages)

    def padded(self) -> "Rows":
        """With the last row repeated up to a round size, so that an episode replays to the bit."""
        count = len(self.lanes)
        if count % ROWS_AT_ONCE == 0:
            return self
        return self.take(np.minimum(np.arange(round_size(count)), count - 1))

    def take(self, index: Ints) -> "Rows":
        return Rows(*(None if column is None else column[index] for column in self))  # type: ignore[arg-type]


def round_size(count: int) -> int:
    return -(-count // ROWS_AT_ONCE) * ROWS_AT_ONCE


#: Maps (observation, whether it is fresh, the legal actions or None) to an action.
ActAlone = Callable[[Any, bool, Any], Any]
#: Maps the running episodes to an action for each.
ActTogether = Callable[[Rows], Any]


class Policy(ABC):
    """A policy in an env with known spaces.

    ``facts`` are what a record says of it, and ``code`` is the user's function or object.
    """

    #: Whether it takes a batch. If not, `for_lanes` calls it once for each row.
    batches = True
    #: Whether all its code is ours or a library's that we know, so that a short check will do.
    standard = False
    #: Whether a row's action is the same to the bit at any place in any batch of a round size.
    rounds_alike = False
    #: Whether it asks for the legal actions.
    needs_masks = False
    #: Whether it is given a generator.
    wants_rng = False
    #: The user's ``reset()``, which is called before each episode.
    reset: Callable[[], object] | None = None

    def __init__(self, spaces: Spaces, facts: dict[str, Any], code: object = None) -> None:
        self.spaces, self.facts, self.code = spaces, facts, code

    def __getstate__(self) -> dict[str, Any]:
        """A worker finds the generators of its own modules."""
        return {name: value for name, value in vars(self).items() if name != "generators"}

    @cached_property
    def generators(self) -> list[Any]:
        """The random generators that it keeps for itself."""
        return held_generators(self.code)

    @abstractmethod
    def for_lanes(self, width: int) -> ActTogether:
        """Start afresh, to act in this many lanes."""

    def for_episode(self, seeds: Seeds) -> ActAlone:
        """Start afresh, to act in one episode."""
        seed_each(self.generators, seeds.policy, "policy")
        act_together = self.for_lanes(1)
        lane, seed = np.zeros(1, np.intp), np.array([seeds.policy], np.uint64)
        age = -1

        def act(observation: Any, fresh: bool, mask: Any) -> Any:
            nonlocal age
            age += 1
            batch = stacked(self.spaces.observation, [observation])
            masks = None if mask is None else np.array([mask])
            rows = Rows(batch, lane, seed, np.array([age]), np.array([fresh]), masks)
            return singles(act_together(rows))[0]

        return act

    def acting(self) -> AbstractContextManager[None]:
        """The mode to be in while it acts."""
        if not comes_from(self.code, TORCH_MODULE):
            return nullcontext()
        return in_eval_mode(self.code)

    def for_states(self, count: int) -> ActTogether:
        """Start afresh, to give each state's row of a table: its action, or the chance of each."""
        return self.for_lanes(count)

    def table(self, n_states: int, n_actions: int) -> Floats | None:
        """Action probabilities by state, if they are known to be the whole policy."""
        return None


def row_by_row(policy: Policy) -> ActTogether:
    """Follow several episodes with a policy that is shown one row at a time."""
    actors: dict[int, ActAlone] = {}

    def act(rows: Rows) -> list[Any]:
        actions = []
        for row, observation in enumerate(singles(rows.observations)):
            lane = int(rows.lanes[row])
            if rows.ages[row] == 0:
                actors[lane] = policy.for_episode(Seeds(0, 0, 0, 0, int(rows.seeds[row]), 0, 0))
            mask = None if rows.masks is None else rows.masks[row]
            actions.append(actors[lane](observation, bool(rows.fresh[row]), mask))
        return actions

    return act


def in_fixed_rows(act: ActTogether, width: int) -> ActTogether:
    """Show a policy each lane in its own row of a full batch, where its rounding never changes."""
    every_lane = np.arange(width)

    def act_on_all(rows: Rows) -> Any:
        row_of_lane = np.zeros(width, np.intp)  # an idle lane borrows the first row
        row_of_lane[rows.lanes] = every_lane[: len(rows.lanes)]
        actions = act(rows.take(row_of_lane)._replace(lanes=every_lane))
        if isinstance(actions, np.ndarray):
            return actions[rows.lanes]
        return [actions[lane] for lane in rows.lanes]

    return act_on_all


def comes_from(value: object, module: str) -> bool:
    """Whether its class, or one above it, is from this module. The module is not loaded for it."""
    return any(kind.__module__.startswith(module) for kind in type(value).__mro__)


def function_name(value: Any) -> str:
    """``module:name`` for a function, or for an object's class."""
    named = value if hasattr(value, "__name__") else type(value)
    return f"{getattr(named, '__module__', None)}:{named.__name__}"


def reset_method(owner: object) -> Callable[[], object] | None:
    """The ``reset()`` that clears an object's memory. One that needs arguments is not that."""
    method = getattr(owner, "reset", None)
    if not callable(method) or any(map(_is_required, _parameters(method).values())):
        return None
    reset: Callable[[], object] = method
    return reset


def asks_for_rng(function: Callable[..., Any]) -> bool:
    """Whether a function has a parameter ``rng``, with no generator of its own in it."""
    parameter = _parameters(function).get("rng")
    return parameter is not None and (_is_required(parameter) or parameter.default is None)


def has_parameter(function: Callable[..., Any], name: str) -> bool:
    return name in _parameters(function)


def accepts(function: Callable[..., Any], *keywords: str) -> bool:
    """Whether it can be called with one argument and these keywords, as far as can be seen."""
    try:
        inspect.signature(function).bind(None, **dict.fromkeys(keywords))
    except TypeError:
        return False
    except ValueError:  # it has no signature
        return True
    return True


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # some compiled functions have no signature
        return {}


def _is_required(parameter: inspect.Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic
