"""Each episode's seeds, which follow from the run's seed and the episode's number alone."""

import secrets
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from evaluators.seeding.noise import GOLDEN, mixed
from mcp_gym import checks as check
from mcp_gym.aliases import Keys

_ENV_BITS = 31  # many simulators take only a signed 32-bit seed
_STREAM_LENGTH = 2**27  # more than the most episodes in a run
_HASHED_SEEDS = 3  # policy, build and shared
_SHUFFLES = 3  # rounds of the permutation that gives the env's seed
_NEW_SEEDS = 10**9  # a seed that we pick is short enough to retype
_JSON_BITS = 53  # a JSON reader may round a larger integer
# Spawn keys that no stream has.
_EPISODES_KEY = (0xE915,)
_EVALUATIONS_KEY = (0xE7A1, 0xE7A1)


class Stream(IntEnum):
    """The separate sequences of episodes in one run. Only the main one is certified."""

    MAIN = 0
    PILOT = 1
    TRIAL = 2


class Seeds(NamedTuple):
    """The seeds of one episode.

    Attributes
    ----------
    run, stream, episode
        The seed of the run, and which of its episodes this is.
    env
        The seed of ``env.reset``. No two episodes of a run share it.
    policy
        The seed of the policy's ``rng``, and of any other noise in its actions.
    build
        Seeds the global generators before the env is built.
    shared
        Seeds the global generators before the env is reset.
    """

    run: int
    stream: int
    episode: int
    env: int
    policy: int
    build: int
    shared: int

    def copy_among(self, copies: int) -> int:
        """The copy, drawn at random, that runs this episode when the user gave several."""
        return self.build % copies

    def __str__(self) -> str:
        kind = "" if self.stream == Stream.MAIN else f"{Stream(self.stream).name.lower()} "
        return f"{kind}episode {self.episode} of seed {self.run}, whose env seed is {self.env}"


def episode_seeds(seed: int, episode: int) -> Seeds:
    """The seeds of a certified episode, so that you can run it yourself.

    Parameters
    ----------
    seed
        The run's seed, as in ``report.seed``.
    episode
        The episode's id, as in ``report.sample.ids``.
    """
    episode = check.integer("episode", episode, 0, check.MAX_EPISODES)
    return seeds_of_one(check.integer("seed", seed, 0), Stream.MAIN, episode)


def seeds_of_one(seed: int, stream: int, episode: int) -> Seeds:
    """The seeds of one episode of any stream."""
    return seeds_of(seed, stream, episode, 1)[0]


def seeds_of(seed: int, stream: int, first: int, count: int) -> list[Seeds]:
    """The seeds of consecutive episodes."""
    columns = seed_columns(seed, stream, first, count).tolist()
    rows = zip(range(first, first + count), *columns, strict=True)
    return [Seeds(seed, int(stream), *row) for row in rows]


def seed_columns(seed: int, stream: int, first: int, count: int) -> Keys:
    """The same as an array, whose rows are ``env``, ``policy``, ``build`` and ``shared``."""
    keys = _keys(seed, _EPISODES_KEY, _HASHED_SEEDS + _SHUFFLES)
    places = np.arange(first, first + count, dtype=np.uint64) + np.uint64(stream * _STREAM_LENGTH)
    env_seeds = _shuffled(places, keys[_HASHED_SEEDS:])
    other_seeds = mixed(keys[:_HASHED_SEEDS, None] + places * GOLDEN)
    return np.vstack([env_seeds, other_seeds])


def _keys(seed: int, spawn_key: tuple[int, ...], count: int) -> Keys:
    """Random 64-bit numbers. Those of different spawn keys are independent."""
    sequence = np.random.SeedSequence(seed, spawn_key=spawn_key)
    return np.asarray(sequence.generate_state(count, np.uint64), dtype=np.uint64)


def _shuffled(places: Keys, keys: Keys) -> Keys:
    """A permutation of the 31-bit numbers.

    Random seeds would collide, and consecutive ones would tie neighbouring episodes together in an
    env that also uses ``seed + 1``. Each operation here can be undone, so distinct stays distinct.
    """
    mask = np.uint64(2**_ENV_BITS - 1)
    for key in keys:
        places = ((places + key) * GOLDEN) & mask
        places ^= places >> np.uint64(_ENV_BITS // 2)
    return places


def stream_key(seed: int, stream: int) -> int:
    """A 64-bit number for one stream of a run."""
    return int(_keys(seed, (stream,), 1)[0])


def resolve_seed(seed: object) -> int:
    """The user's seed, validated, or a new one if they gave None."""
    if seed is None:
        return secrets.randbelow(_NEW_SEEDS)
    return check.integer("seed", seed, 0)


def derive_seed(seed: int, index: int) -> int:
    """The seed of one of several independent evaluations that follow from one ``seed``."""
    key = int(_keys(seed, (*_EVALUATIONS_KEY, index), 1)[0])
    return key >> (64 - _JSON_BITS)
