"""The copies inside an ``AsyncVectorEnv`` or a ``SubprocVecEnv``, each run by itself.

Those classes step all their copies together, and an exception or an unpicklable attribute kills
their processes. So each env is given a `_Resident` for the length of an evaluation, which runs a
`LocalCopy` there and sends back results or exceptions.
"""

import contextlib
import gc
import pickle
import traceback
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv

from evaluators.data.batches import singles
from evaluators.seeding.generators import seed_globals
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Info, Transition
from evaluators.simulators.copies import CopyLanes
from evaluators.simulators.local import LocalCopy, Setup
from evaluators.simulators.profile import Profile
from mcp_gym.aliases import Array

_ATTRIBUTE = "mcp_gym_resident"


class _Resident:
    """Lives in the env's process, as an attribute that the vector env's own protocol can call."""

    def __init__(self) -> None:
        self._copies: list[LocalCopy] = []

    def __call__(self, slot: int, method: str, arguments: tuple[Any, ...]) -> bytes:
        try:
            return _pickled((getattr(self, method)(slot, *arguments), None))
        except Exception as error:
            return _pickled((None, _sendable(error)))

    def move_in(self, slot: int, setup: bytes) -> None:
        # The protocol calls an attribute without saying whose it is.
        envs = (item for item in gc.get_objects() if issubclass(type(item), gym.Env))
        self._env = next(env for env in envs if vars(env).get(_ATTRIBUTE) is self)
        self._copies.append(LocalCopy(self._env, pickle.loads(setup)))

    def move_out(self, slot: int) -> None:
        for copy in self._copies[:1]:
            copy.release()
        delattr(self._env, _ATTRIBUTE)

    def call(self, slot: int, method: str, *arguments: Any) -> Any:
        return getattr(self._copies[slot], method)(*arguments)

    def attribute(self, slot: int, name: str) -> tuple[bool, Any]:
        """Whether it is a method, which must be called here, and otherwise its value."""
        value = self._copies[slot].attribute(name)
        return (True, None) if callable(value) else (False, value)

    def invoke(self, slot: int, name: str, arguments: Any, options: Any) -> Any:
        return self._copies[slot].attribute(name)(*arguments, **options)

    def double(self, slot: int) -> int | None:
        delattr(self._env, _ATTRIBUTE)  # so that it is not copied too
        try:
            double = self._copies[slot].double()
        finally:
            setattr(self._env, _ATTRIBUTE, self)
        if double is None:
            return None
        self._copies.append(double)
        return len(self._copies) - 1


def _pickled(value: Any) -> bytes:
    return bytes(cloudpickle.dumps(value))


def _sendable(error: Exception) -> Exception:
    """The error, with its traceback as a note, in a form that survives the journey."""
    trace = "".join(traceback.format_exception(error))
    try:
        sendable: Exception = pickle.loads(_pickled(error))
    except Exception:
        sendable = RuntimeError(f"{type(error).__name__}: {error}")
    vars(sendable).setdefault("__notes__", []).append(f"In the env's process:\n{trace}")
    return sendable


class _Pipe:
    """The connection to one env's process."""

    def __init__(self, connection: Any, is_gymnasium: bool) -> None:
        self._connection, self._is_gymnasium = connection, is_gymnasium
        self.waiting = False

    def send(self, name: str, *arguments: Any) -> None:
        """Call an attribute of the env."""
        command = "_call" if self._is_gymnasium else "env_method"
        self._connection.send((command, (name, arguments, {})))
        self.waiting = True

    def receive(self) -> Any:
        try:
            reply = self._connection.recv()
        except EOFError:
            raise RuntimeError("a process of the vector env has died; build it again") from None
        self.waiting = False
        return reply[0] if self._is_gymnasium else reply


class RemoteCopy:
    """A `Copy` in another process."""

    def __init__(self, pipe: _Pipe, slot: int = 0) -> None:
        self._pipe, self._slot = pipe, slot

    def __reduce__(self) -> Any:
        raise TypeError("its copies live in processes of their own")

    def profile(self) -> Profile:
        profile: Profile = self._ask("call", "profile")
        return profile

    def start(self, seeds: Seeds, *, seeded: bool = True) -> Any:
        return self.reset(seeds, seeded, None)[0]

    def reset(self, seeds: Seeds, seeded: bool, options: dict[str, Any] | None) -> tuple[Any, Info]:
        seed_globals(seeds.policy)  # this process's, which only the policy draws from
        result: tuple[Any, Info] = self._ask("call", "reset", seeds, seeded, options)
        return result

    def attribute(self, name: str) -> Any:
        is_method, value = self._ask("attribute", name)
        if is_method:
            return lambda *arguments, **options: self._ask("invoke", name, arguments, options)
        return value

    def step(self, action: Any) -> Transition:
        transition: Transition = self._ask("call", "step", action)
        return transition

    def masks(self) -> Array:
        masks: Array = self._ask("call", "masks")
        return masks

    def picture(self) -> Array | None:
        picture: Array | None = self._ask("call", "picture")
        return picture

    def double(self) -> "RemoteCopy | None":
        slot = self._ask("double")
        return None if slot is None else RemoteCopy(self._pipe, slot)

    def release(self) -> None:
        # After an interrupt the process may be stuck or gone, and must not hold us up.
        if not self._pipe.waiting:
            with contextlib.suppress(OSError, RuntimeError):
                self._ask("move_out")

    def send(self, method: str, *arguments: Any) -> None:
        self._pipe.send(_ATTRIBUTE, self._slot, method, arguments)

    def receive(self) -> tuple[Any, Exception | None]:
        outcome: tuple[Any, Exception | None] = pickle.loads(self._pipe.receive())
        return outcome

    def _ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        result, error = self.receive()
        if error is not None:
            raise error
        return result


def remote_copies(vector: Any, setup: Setup) -> list[RemoteCopy]:
    """A copy for each of a vector env's processes. Release them afterwards."""
    is_gymnasium = isinstance(vector, AsyncVectorEnv)
    if vector.closed:
        raise ValueError("env has been closed; build it again")
    call = vector.call if is_gymnasium else vector.env_method
    call("__setattr__", _ATTRIBUTE, _Resident())
    connections = vector.parent_pipes if is_gymnasium else vector.remotes
    copies = [RemoteCopy(_Pipe(connection, is_gymnasium)) for connection in connections]
    for copy in copies:
        copy.send("move_in", _pickled(setup))
    errors = [error for _, error in [copy.receive() for copy in copies] if error is not None]
    if errors:
        for copy in copies:
            copy.release()
        raise errors[0]
    return copies


class RemoteLanes(CopyLanes):
    """Steps the copies in parallel."""

    def _step_each(self, copies: list[Any], actions: Any, results: list[Transition]) -> None:
        for copy, action in zip(copies, singles(actions), strict=True):
            copy.send("call", "step", action)
        # Every reply is read before any error is raised, or the pipes would be left out of step.
        for result, error in [copy.receive() for copy in copies]:
            if error is not None:
                raise error
            results.append(result)
