"""Independent streams for every block, and no trace left in anyone else's."""

import contextlib
import math
import random
import secrets
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcp_gym import _checks as check
from mcp_gym._types import Floats

_IMPOSSIBLE = 35.0  # a chance under exp(−35)
_REPEATS = 3
_GLOBAL_STATE = threading.RLock()  # worker threads of one process share the global generators


def resolved(seed: Any) -> int:
    """The given seed, or a new one that is short enough to retype."""
    return secrets.randbelow(10**9) if seed is None else check.integer("seed", seed, 0)


def derived(seed: int, index: int) -> int:
    """The seed of one of several evaluations. It has 53 bits, so that JSON readers keep it."""
    words = np.random.SeedSequence(seed, spawn_key=(0xE7A1, 0xE7A1, index)).generate_state(
        1, np.uint64
    )
    return int(words[0]) >> 11


class Streams(NamedTuple):
    """The seeds of one block."""

    env: int
    policy: np.random.Generator
    resets: list[int]
    others: np.random.Generator

    @classmethod
    def of(cls, seed: int, stream: int, first: int) -> "Streams":
        # Many envs take only 32-bit seeds. Counting up from a random base, one per episode,
        # keeps those of one run distinct, where random ones would collide.
        env = (key(seed, stream) % 2**31) + first
        children = np.random.SeedSequence(seed, spawn_key=(stream, first)).spawn(3)
        policy, resets, others = children
        rng = np.random.default_rng
        return cls(env, rng(policy), resets.generate_state(4).tolist(), rng(others))


def key(seed: int, stream: int) -> int:
    """A 64-bit number for one stream of a seed."""
    return int(np.random.SeedSequence(seed, spawn_key=(stream,)).generate_state(1, np.uint64)[0])


def refuse_repeats(rows: Sequence[Floats], sources: str) -> None:
    """Refuse sequences of totals that agree too well to be independent.

    Every order of a row is equally likely, which bounds the chance that it matches another.
    """
    length = min(map(len, rows))
    for row, copies in Counter(tuple(row[:length].tolist()) for row in rows).items():
        orders = math.lgamma(length + 1) - sum(math.lgamma(n + 1) for n in Counter(row).values())
        if (copies - 1) * orders - copies * math.log(len(rows)) > _IMPOSSIBLE:
            raise ValueError(
                f"{copies} {sources} repeated the same episodes, so they share a random stream "
                "that the seed does not reach; draw from the env's self.np_random, or pass "
                "n_envs=1 and workers=1 with a single env"
            )


def unmoved(work: Callable[[], Any], held: list[Any]) -> Any:
    """The result of ``work``, or None if it draws random numbers or changes when repeated."""
    with isolated(held=held):
        before = _fingerprint(held)
        results = [work() for _ in range(_REPEATS)]
        after = _fingerprint(held)
    steady = before == after and all(np.array_equal(results[0], other) for other in results)
    return results[0] if steady else None


def _fingerprint(held: list[Any]) -> str:
    torch = [sys.modules["torch"].default_generator] if "torch" in sys.modules else []
    with np.printoptions(threshold=sys.maxsize):
        return repr([getattr(s, "tolist", lambda s=s: s)() for s in _states([*held, *torch])])


def _states(generators: Iterable[Any]) -> list[Any]:
    """The states of Python's and numpy's global generators, then of the given ones."""
    return [_state(generator) for generator in (random, np.random, *generators)]


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (getattr(generator, "getstate", None) or generator.get_state)()


@contextlib.contextmanager
def isolated(rng: np.random.Generator | None = None, held: Iterable[Any] = ()) -> Iterator[None]:
    """Restore the global generators and ``held`` afterwards; with ``rng``, reseed them first."""
    generators = list({id(item): item for item in held}.values())
    everyone: list[Any] = [random, np.random, *generators]
    with _GLOBAL_STATE, _torch_isolated(rng):
        before = _states(generators)
        try:
            if rng is not None:
                for generator in everyone:
                    _reseed(generator, rng.integers(2**32, size=4))
            yield
        finally:
            for generator, state in zip(everyone, before, strict=True):
                if isinstance(generator, np.random.Generator):
                    generator.bit_generator.state = state
                else:
                    (getattr(generator, "setstate", None) or generator.set_state)(state)


def _reseed(generator: Any, words: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(words).state
    elif hasattr(generator, "manual_seed"):
        generator.manual_seed(int(words[0]) << 31 ^ int(words[1]))
    else:
        generator.seed(words.tobytes() if hasattr(generator, "getstate") else words)


@contextlib.contextmanager
def _torch_isolated(rng: np.random.Generator | None) -> Iterator[None]:
    seed = None if rng is None else int(rng.integers(2**63))  # drawn whether or not torch is loaded
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    threads = torch.get_num_threads()
    with torch.random.fork_rng(devices=gpus):
        try:
            if seed is not None:
                for generator in (torch.default_generator, *torch.cuda.default_generators):
                    generator.manual_seed(seed)
                # Sums depend on the number of threads, and a sample must not.
                torch.set_num_threads(1)
            yield
        finally:
            torch.set_num_threads(threads)
