"""Each episode's seeds, which follow from the run's seed and the episode's number alone."""

import secrets
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from evaluators.seeding.noise import GOLDEN, mixed
from mcp_gym import checks as check
from mcp_gym.aliases import Keys

_ENV_BITS = 31  # many simulators take only a signed 32-bit seed
_STREAM_LENGTH = 2**27  # more than the most episodes in a run
_SHUFFLES = 3
_EPISODES = 0xE915  # a spawn key that no stream has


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
    return seeds_of(check.integer("seed", seed, 0), Stream.MAIN, episode, 1)[0]


def seeds_of(seed: int, stream: int, first: int, count: int) -> list[Seeds]:
    """The seeds of consecutive episodes."""
    columns = seed_columns(seed, stream, first, count).tolist()
    rows = zip(range(first, first + count), *columns, strict=True)
    return [Seeds(seed, int(stream), *row) for row in rows]


def seed_columns(seed: int, stream: int, first: int, count: int) -> Keys:
    """The same as four rows: ``env``, ``policy``, ``build`` and ``shared``."""
    keys: Any = np.random.SeedSequence(seed, spawn_key=(_EPISODES,)).generate_state(
        3 + _SHUFFLES, np.uint64
    )
    places = np.arange(first, first + count, dtype=np.uint64) + np.uint64(stream * _STREAM_LENGTH)
    return np.vstack([_shuffled(places, keys[3:]), mixed(keys[:3, None] + places * GOLDEN)])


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
    return int(np.random.SeedSequence(seed, spawn_key=(stream,)).generate_state(1, np.uint64)[0])


def resolved(seed: Any) -> int:
    """The given seed, or a new one that is short enough to retype."""
    return secrets.randbelow(10**9) if seed is None else check.integer("seed", seed, 0)


def derived(seed: int, index: int) -> int:
    """The seed of one of several evaluations. It has 53 bits, so that JSON readers keep it."""
    sequence = np.random.SeedSequence(seed, spawn_key=(0xE7A1, 0xE7A1, index))
    return int(sequence.generate_state(1, np.uint64)[0]) >> 11
