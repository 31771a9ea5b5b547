"""Seeding other people's generators, seeing whether they are used, and leaving no trace in them."""

import hashlib
import random
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

_SEED_BYTES = 32
_GLOBAL_STATE = threading.RLock()  # the threads of one process share the global generators


def seed_globals(seed: int) -> None:
    """Seed the global generators of Python, numpy and torch, from 64 bits."""
    # All three are Mersenne Twisters, so each needs a seed of its own.
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in _torch_generators():
        generator.manual_seed(seed // 2**32)


def seed_each(generators: Iterable[Any], seed: int, owner: str) -> None:
    """Give each generator a stream of its own. Those of another ``owner`` get other streams."""
    for index, generator in enumerate(generators):
        digest = hashlib.blake2b(f"{seed} {owner} {index}".encode(), digest_size=16).digest()
        number = int.from_bytes(digest, "little")
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = _seeded_state(type(generator.bit_generator), number)
        elif isinstance(generator, np.random.RandomState):
            generator.seed(np.frombuffer(digest, np.uint32))
        elif isinstance(generator, random.Random):
            generator.seed(number)
        else:
            generator.manual_seed(number % 2**63)


def _seeded_state(kind: type[np.random.BitGenerator], number: int) -> Any:
    if kind is not np.random.PCG64:
        return kind(number).state
    # Ten times quicker than building one, and any 128 bits are a valid state.
    state = {"state": number, "inc": number >> 64 | 1}
    return {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}


class Saved:
    """The states of some generators at one moment."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._states = [(generator, _state(generator)) for generator in generators]

    @classmethod
    def with_globals(cls, held: Iterable[Any] = ()) -> "Saved":
        return cls([random, np.random, *_torch_generators(), *held])

    def moved(self) -> bool:
        """Whether any of them has been drawn from, or seeded, since."""
        return not all(_equal(_state(generator), state) for generator, state in self._states)

    def same_as(self, other: "Saved") -> bool:
        """Whether the generators of both, in order, were in the same states."""
        ours, theirs = ([state for _, state in saved._states] for saved in (self, other))
        return len(ours) == len(theirs) and all(map(_equal, ours, theirs))

    def restore(self) -> None:
        for generator, state in self._states:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            elif hasattr(generator, "setstate"):
                generator.setstate(state)
            else:
                generator.set_state(state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "manual_seed"):
        return generator.get_state()
    return generator.get_state(legacy=False)


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return all(_equal(one[key], other[key]) for key in one)
    if isinstance(one, np.ndarray):
        return bool(one.tobytes() == other.tobytes())
    if hasattr(one, "numpy"):  # a tensor
        return _equal(one.numpy(), other.numpy())
    return bool(one == other)


def _torch_generators() -> Sequence[Any]:
    torch = sys.modules.get("torch")
    return () if torch is None else (torch.default_generator, *torch.cuda.default_generators)


@contextmanager
def isolated(held: Iterable[Any] = ()) -> Iterator[None]:
    """Have the global generators to ourselves, then put them and ``held`` back as they were."""
    with _GLOBAL_STATE, _one_torch_thread():
        saved = Saved.with_globals(held)
        try:
            yield
        finally:
            saved.restore()


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """Sums depend on the number of threads, and a sample must not."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class DrawWatch:
    """Sees whether code draws random numbers, however rarely they change its result.

    Inside ``with``, it also notes this thread's requests for the system's entropy, which is what
    an unseeded ``default_rng()`` starts from.
    """

    def __init__(self, held: Sequence[Any] = ()) -> None:
        self._held = held
        self.restart()

    def __enter__(self) -> "DrawWatch":
        _GLOBAL_STATE.acquire()
        self._thread = threading.get_ident()
        # numpy, `secrets` and `SystemRandom` all ask through this one name.
        self._urandom = vars(random)["_urandom"]
        vars(random)["_urandom"] = self._noted
        # An unseeded `random.Random` asks from C, so it is made to ask here.
        seed = self._seed = random.Random.seed

        def noted_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            seed(generator, self._noted(_SEED_BYTES) if a is None else a, version)

        random.Random.seed = noted_seed  # type: ignore[method-assign, assignment]
        return self

    def __exit__(self, *details: object) -> None:
        vars(random)["_urandom"] = self._urandom
        random.Random.seed = self._seed  # type: ignore[method-assign]
        _GLOBAL_STATE.release()

    def restart(self) -> None:
        self._saved = Saved.with_globals(self._held)
        self._entropy: set[int] = set()

    def seeded_draws(self) -> bool:
        """Whether the global or held generators have moved."""
        return self._saved.moved()

    def drew(self) -> bool:
        return self.used_entropy() or self.seeded_draws()

    def used_entropy(self, generators: Iterable[Any] = ()) -> bool:
        """Whether any entropy was taken, other than to make these and leave them undrawn."""
        return bool(self._entropy - set(map(_untouched_seed, generators)))

    def _noted(self, size: int) -> Any:
        taken = self._urandom(size)
        if threading.get_ident() == self._thread:
            self._entropy.add(int.from_bytes(taken, "big"))
        return taken


def _untouched_seed(generator: Any) -> object:
    """The number that a generator was made from, if it has not been drawn from since."""
    if not isinstance(generator, np.random.Generator):
        return None
    bits: Any = generator.bit_generator
    entropy = getattr(bits.seed_seq, "entropy", None)
    is_untouched = isinstance(entropy, int) and _equal(type(bits)(bits.seed_seq).state, bits.state)
    return entropy if is_untouched else None
