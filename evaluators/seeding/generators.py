"""Seeding the user's random generators, seeing whether they are used, and restoring them."""

import hashlib
import random
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Protocol

import numpy as np

_SEED_BYTES = 32
_GLOBAL_STATE = threading.RLock()  # the threads of one process share the global generators
#: Those that draw from Python's global generator, in threads of their own, to size up a message or
#: to pick a peer.
_DASK_MODULES = (
    "dask.sizeof",
    "distributed.comm.core",
    "distributed.scheduler",
    "distributed.utils_comm",
)


class TorchGenerator(Protocol):
    """What is used of ``torch.Generator``, since torch may not be installed."""

    def manual_seed(self, seed: int, /) -> object: ...

    def get_state(self) -> object: ...

    def set_state(self, state: object, /) -> object: ...


RandomGenerator = np.random.Generator | np.random.RandomState | random.Random | TorchGenerator
#: The modules ``random`` and ``numpy.random`` have the methods of their global generators.
_Stateful = RandomGenerator | ModuleType


def seed_globals(seed: int) -> None:
    """Seed the global generators of Python, numpy and torch, from 64 bits."""
    # All three are Mersenne Twisters, so each needs a seed of its own.
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in _torch_generators():
        generator.manual_seed(seed // 2**32)


def seed_each(generators: Iterable[RandomGenerator], seed: int, owner: str) -> None:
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


def _seeded_state(kind: type[np.random.BitGenerator], number: int) -> Mapping[str, Any]:
    if kind is not np.random.PCG64:
        return kind(number).state
    # Ten times quicker than building one. Any 128 bits are a valid state, with an odd increment.
    state = {"state": number, "inc": number >> 64 | 1}
    return {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}


class SavedStates:
    """The states of some generators at one moment."""

    def __init__(self, generators: Iterable[_Stateful]) -> None:
        self._generators = list(generators)
        self._states = [_get_state(generator) for generator in self._generators]

    @classmethod
    def with_globals(cls, held: Iterable[RandomGenerator] = ()) -> "SavedStates":
        """Those of the global generators, and of ``held``."""
        return cls([random, np.random, *_torch_generators(), *held])

    def moved(self) -> bool:
        """Whether any of them has been drawn from, or seeded, since."""
        return not self.same_as(SavedStates(self._generators))

    def same_as(self, other: "SavedStates") -> bool:
        """Whether the generators of both, in order, were in the same states."""
        if len(self._states) != len(other._states):
            return False
        return all(map(_same_state, self._states, other._states))

    def restore(self) -> None:
        for generator, state in zip(self._generators, self._states, strict=True):
            _set_state(generator, state)


def _get_state(generator: _Stateful) -> object:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if hasattr(generator, "getstate"):  # Python's
        return generator.getstate()
    if hasattr(generator, "manual_seed"):  # torch's
        return generator.get_state()
    return generator.get_state(legacy=False)


def _set_state(generator: _Stateful, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):  # Python's
        generator.setstate(state)
    else:
        generator.set_state(state)


def _same_state(one: object, other: Any) -> bool:
    """``other`` is the state of the same kind of generator as ``one``."""
    if isinstance(one, dict):
        return all(_same_state(one[key], other[key]) for key in one)
    if isinstance(one, np.ndarray):
        return bool(one.tobytes() == other.tobytes())
    if hasattr(one, "numpy"):  # a tensor
        return _same_state(one.numpy(), other.numpy())
    return bool(one == other)


def _torch_generators() -> Sequence[TorchGenerator]:
    torch = sys.modules.get("torch")
    if torch is None:
        return ()
    return torch.default_generator, *torch.cuda.default_generators


@contextmanager
def isolated(held: Iterable[RandomGenerator] = ()) -> Iterator[None]:
    """Run the user's code, then put the global generators and ``held`` back as they were.

    One thread at a time may be inside, and torch uses one thread there.
    """
    with _GLOBAL_STATE, _one_torch_thread():
        _give_dask_its_own_generator()
        saved = SavedStates.with_globals(held)
        try:
            yield
        finally:
            saved.restore()


def _give_dask_its_own_generator() -> None:
    """Otherwise its draws would shift an episode's, and the checks would blame the user's code."""
    for name in _DASK_MODULES:
        module = sys.modules.get(name)
        if module is not None and vars(module).get("random") is random:
            vars(module)["random"] = random.Random()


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

    It watches the global generators and ``held``. Inside ``with``, it also notes this thread's
    requests for the system's entropy, which is what an unseeded ``default_rng()`` starts from.
    """

    def __init__(self, held: Sequence[RandomGenerator] = ()) -> None:
        self._held = held
        self.restart()

    def __enter__(self) -> "DrawWatch":
        _GLOBAL_STATE.acquire()
        self._thread = threading.get_ident()
        self._real_urandom = vars(random)["_urandom"]
        self._real_seed = random.Random.seed

        def seed(generator: random.Random, a: int | bytes | None = None, version: int = 2) -> None:
            if a is None:
                a = self._urandom(_SEED_BYTES)
            self._real_seed(generator, a, version)

        # numpy, `secrets` and `SystemRandom` all ask for entropy through this one name.
        vars(random)["_urandom"] = self._urandom
        # An unseeded `random.Random` asks from C, so it is made to ask here.
        random.Random.seed = seed  # type: ignore[method-assign, assignment]
        return self

    def __exit__(self, *details: object) -> None:
        vars(random)["_urandom"] = self._real_urandom
        random.Random.seed = self._real_seed  # type: ignore[method-assign]
        _GLOBAL_STATE.release()

    def restart(self) -> None:
        """Forget the draws so far."""
        self._saved = SavedStates.with_globals(self._held)
        self._entropy: set[int] = set()

    def drew(self) -> bool:
        """Whether there was a draw of either kind."""
        return self.used_entropy() or self.seeded_draws()

    def seeded_draws(self) -> bool:
        """Whether the global or held generators have moved."""
        return self._saved.moved()

    def used_entropy(self, generators: Iterable[object] = ()) -> bool:
        """Whether any entropy was taken, other than to make ``generators`` that never drew."""
        harmless = {_seed_if_unused(generator) for generator in generators}
        return bool(self._entropy - harmless)

    def _urandom(self, size: int) -> bytes:
        taken: bytes = self._real_urandom(size)
        if threading.get_ident() == self._thread:
            self._entropy.add(int.from_bytes(taken, "big"))
        return taken


def _seed_if_unused(generator: object) -> int | None:
    """The number that a numpy generator was made from, if it has not been drawn from since."""
    if not isinstance(generator, np.random.Generator):
        return None
    bits: Any = generator.bit_generator  # numpy's stubs do not let its seed_seq seed another
    entropy = getattr(bits.seed_seq, "entropy", None)
    if not isinstance(entropy, int):
        return None
    as_new = type(bits)(bits.seed_seq)
    return entropy if _same_state(as_new.state, bits.state) else None
