"""`Collection`: how a report's episodes were run, and what was checked."""

from dataclasses import asdict, dataclass
from enum import Enum

from evaluators.results.json_values import Plain
from mcp_gym import checks as check


class Engine(str, Enum):
    """What ran the episodes. The values of these four enums are stored in records."""

    ALONE = "alone"  # one episode at a time: the plain run
    SIDE_BY_SIDE = "side by side"  # several copies of the env, each with its own episode
    LOCKSTEP = "lockstep"  # a native vector env, which has one seed for all its episodes
    KERNEL = "kernel"  # Gymnasium's vectorised CartPole
    MODEL = "model"  # the env's tabular model, with any policy
    COMPILED = "compiled"  # the env's tabular model and the policy's table, in Numba
    JAX = "jax"  # the env and the policy, in one compiled loop
    VMAP = "vmap"  # the env vectorised by JAX, with the policy in Python


class Supply(str, Enum):
    """Where each episode's env came from."""

    NEW = "new"
    REUSED = "reused"
    GIVEN = "given"
    TWINS = "twins"
    NONE = "none"


class Check(str, Enum):
    """Something that was seen to hold. `render.collection` has a sentence for each."""

    ENV_FORGETS = "env forgets"
    BUILDS_AGREE = "builds agree"
    COPIES_APART = "copies apart"
    POLICY_FORGETS = "policy forgets"
    ROWS_APART = "rows apart"
    NO_DRIFT = "no drift"
    PURE = "pure"
    SIGNALS_AGREE = "signals agree"


class Reason(str, Enum):
    """Why a faster way was not taken. `render.collection` has a sentence for each."""

    DRAWS_WHEN_BUILT = "draws when built"
    BUILDS_DIFFER = "builds differ"
    ROUNDING_CARRIES_OVER = "rounding carries over"
    COPIES_INTERFERE = "copies interfere"
    ENV_NOT_REPRODUCED = "env not reproduced"
    PLAIN_FUNCTION = "plain function"
    POLICY_DRAWS = "policy draws"
    POLICY_READS_ENV = "policy reads env"
    ROWS_INTERFERE = "rows interfere"
    POLICY_NOT_REPRODUCED = "policy not reproduced"
    HOLDS_ENV = "holds env"
    WRAPPERS_DRAW = "wrappers draw"
    COST_REMEMBERS = "cost remembers"
    LATE_DISAGREEMENT = "late disagreement"
    NO_BUDGET_FOR_CHECKS = "no budget for checks"
    POLICY_NOT_JAX = "policy not jax"
    WRAPPERS_NOT_JAX = "wrappers not jax"
    SIGNAL_NOT_TRACED = "signal not traced"
    RESET_POLICY = "reset policy"


@dataclass(frozen=True)
class Collection:
    """Enough to run any of the episodes again in the same way.

    Attributes
    ----------
    engine, supply
        What ran the episodes, and where each one's env came from.
    width
        The most episodes that ran at once in one process.
    batched
        Whether the policy was given many of them in one call.
    given
        The number of copies that the user gave.
    reproducible
        Whether the same seeds were seen, or are known, to give the same episodes.
    checks, reasons
        What was seen to hold, and why any faster way was not taken.
    carried_over
        The episodes that came from a resume folder of version 1.
    """

    engine: Engine
    supply: Supply = Supply.NONE
    width: int = 1
    batched: bool = False
    given: int = 1
    reproducible: bool = True
    checks: tuple[Check, ...] = ()
    reasons: tuple[Reason, ...] = ()
    carried_over: int = 0

    @property
    def has_own_seeds(self) -> bool:
        """Whether each episode follows from its own seeds alone, so that pairs are independent.

        A native vector env has one seed for many episodes. Under two policies, one's episode may
        then share its luck with any of the other's.
        """
        return self.reproducible and self.engine is not Engine.LOCKSTEP

    def to_plain(self) -> Plain:
        return asdict(self) | {
            "engine": self.engine.value,
            "supply": self.supply.value,
            "checks": [item.value for item in self.checks],
            "reasons": [item.value for item in self.reasons],
        }

    @classmethod
    def from_plain(cls, data: Plain) -> "Collection":
        return cls(
            engine=Engine(data["engine"]),
            supply=Supply(data["supply"]),
            width=check.integer("width", data["width"], most=check.MAX_COPIES),
            batched=bool(data["batched"]),
            given=check.integer("given", data["given"]),
            reproducible=bool(data["reproducible"]),
            checks=tuple(Check(value) for value in data["checks"]),
            reasons=tuple(Reason(value) for value in data["reasons"]),
            carried_over=check.integer("carried_over", data["carried_over"], 0),
        )
