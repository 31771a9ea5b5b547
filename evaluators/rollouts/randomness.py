"""Independent streams for every block, and no trace left in anyone else's."""

import contextlib
import random
import secrets
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from mcp_gym import _checks as check

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_ATOMS = (str, bytes, int, float, type, types.ModuleType, np.ndarray, np.generic, type(None))
_DEPTH, _BREADTH, _VISITS = 6, 200, 5000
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


def held_generators(root: Any) -> list[Any]:
    """The random generators that an object, or a function's closure and globals, keeps.

    Copies of such an object would all repeat the same draws, so each block reseeds them.
    """
    found: list[Any] = []
    level, seen = [root], {id(root)}
    for _ in range(_DEPTH):
        following: list[Any] = []
        for item in islice((part for holder in level for part in _parts(holder)), _VISITS):
            if id(item) not in seen and not isinstance(item, _ATOMS):
                seen.add(id(item))
                (found if _is_generator(item) else following).append(item)
        level = following
    return found


def _is_generator(item: Any) -> bool:
    return isinstance(item, _GENERATORS) and not isinstance(item, random.SystemRandom)


def _parts(holder: Any) -> Iterable[Any]:
    if isinstance(holder, types.FunctionType):
        parts = [holder.__globals__.get(name) for name in _names(holder.__code__)]
        for cell in holder.__closure__ or ():
            with contextlib.suppress(ValueError):  # a cell that is not yet filled
                parts.append(cell.cell_contents)
        return [*parts, *(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values()]
    if isinstance(holder, types.MethodType | types.BuiltinMethodType):
        return [holder.__self__, getattr(holder, "__func__", None)]
    if isinstance(holder, partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if isinstance(holder, dict | list | tuple):
        return list(islice(holder.values() if isinstance(holder, dict) else holder, _BREADTH))
    # Methods may draw from a generator at the top of their module.
    methods = [vars(type(holder)).get(name) for name in ("__call__", "predict", "step", "reset")]
    own = [holder.np_random] if isinstance(holder, gym.Space) else []
    attributes = getattr(holder, "__dict__", {})
    return [
        *own,
        *(attributes[name] for name in sorted(attributes) if name != "_np_random"),
        *methods,
    ]


def _names(code: types.CodeType) -> list[str]:
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return [*code.co_names, *(name for const in inner for name in _names(const))]


def states(generators: Iterable[Any] = ()) -> list[Any]:
    """The states of Python's and numpy's global generators, then of the given ones."""
    return [_state(generator) for generator in (random, np.random, *generators)]


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (
        generator.getstate()
        if hasattr(generator, "getstate")
        else generator.get_state(legacy=False)
    )


@contextlib.contextmanager
def isolated(rng: np.random.Generator | None = None, held: Iterable[Any] = ()) -> Iterator[None]:
    """Restore the global generators and ``held`` afterwards; with ``rng``, reseed them first."""
    generators = list({id(item): item for item in held}.values())
    everyone: list[Any] = [random, np.random, *generators]
    with _GLOBAL_STATE, _torch_isolated(rng):
        before = states(generators)
        try:
            for generator in everyone if rng is not None else ():
                assert rng is not None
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
