"""The copies inside an ``AsyncVectorEnv`` or a ``SubprocVecEnv``, each run by itself.

Those classes step all their copies together, and an exception or an unpicklable attribute kills
their processes. So for the length of an evaluation each env is given a `_Server` as an attribute,
which the vector env's own protocol can call. It runs a `LocalCopy` in that process, and sends back
results or exceptions. A `RemoteCopy` is its client.
"""

import contextlib
import gc
import pickle
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv

from evaluators.seeding.generators import seed_globals
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Actions, Copy, Transition
from evaluators.simulators.copies import CopyLanes, GivenCopies
from evaluators.simulators.errors import add_note
from evaluators.simulators.local import GymCopy, LocalCopy, Setup
from evaluators.simulators.profile import Profile
from mcp_gym.aliases import Action, Array, Info, Observation, Space

#: The attribute of the env that holds its server.
_SERVER = "mcp_gym_server"


class _Reply(NamedTuple):
    """A method's result, or else the exception that it raised."""

    result: Any
    error: Exception | None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result


class _Server:
    """Lives in the env's process. Its copy in slot 0 is the env, and any others are duplicates."""

    def __init__(self) -> None:
        self._copies: list[LocalCopy] = []

    def __call__(self, slot: int, method: str, arguments: tuple[object, ...]) -> bytes:
        """Call one of the methods below, and return its pickled result and error."""
        try:
            result = getattr(self, method)(slot, *arguments)
            return _pickled((result, None))
        except Exception as error:
            return _pickled((None, _sendable(error)))

    def attach(self, slot: int, setup: bytes) -> None:
        # The protocol calls an attribute without saying whose it is.
        envs = (item for item in gc.get_objects() if issubclass(type(item), gym.Env))
        self._env = next(env for env in envs if vars(env).get(_SERVER) is self)
        self._copies.append(LocalCopy(self._env, pickle.loads(setup)))

    def detach(self, slot: int) -> None:
        if self._copies:  # or else attaching failed
            self._copies[0].release()
        delattr(self._env, _SERVER)

    def call_copy(self, slot: int, method: str, *arguments: object) -> object:
        return getattr(self._copies[slot], method)(*arguments)

    def read_attribute(self, slot: int, name: str) -> tuple[bool, object]:
        """Whether it is a method, which must be called here, and otherwise its value."""
        value = self._copies[slot].attribute(name)
        if callable(value):
            return True, None
        return False, value

    def call_attribute(
        self, slot: int, name: str, arguments: tuple[object, ...], options: dict[str, object]
    ) -> object:
        return self._copies[slot].attribute(name)(*arguments, **options)

    def duplicate(self, slot: int) -> int | None:
        """The slot of a new duplicate, if one can be made."""
        delattr(self._env, _SERVER)  # so that it is not copied too
        try:
            duplicate = self._copies[slot].duplicate()
        finally:
            setattr(self._env, _SERVER, self)
        if not isinstance(duplicate, LocalCopy):
            return None
        self._copies.append(duplicate)
        return len(self._copies) - 1


def _pickled(value: object) -> bytes:
    return bytes(cloudpickle.dumps(value))


def _sendable(error: Exception) -> Exception:
    """The error, with its traceback as a note, in a form that survives pickling."""
    trace = "".join(traceback.format_exception(error))
    try:
        sendable: Exception = pickle.loads(_pickled(error))
    except Exception:
        sendable = RuntimeError(f"{type(error).__name__}: {error}")
    add_note(sendable, f"In the env's process:\n{trace}")
    return sendable


class _Pipe:
    """The connection to one env's server, in Gymnasium's protocol or in SB3's."""

    def __init__(self, connection: Connection, *, is_gymnasium: bool) -> None:
        self._connection = connection
        self._is_gymnasium = is_gymnasium
        self.awaits_reply = False

    def send(self, slot: int, method: str, arguments: tuple[object, ...]) -> None:
        command = "_call" if self._is_gymnasium else "env_method"
        self._connection.send((command, (_SERVER, (slot, method, arguments), {})))
        self.awaits_reply = True

    def receive(self) -> _Reply:
        try:
            message = self._connection.recv()
        except EOFError:
            raise RuntimeError("a process of the vector env has died; build it again") from None
        self.awaits_reply = False
        if self._is_gymnasium:
            message, _ = message  # the other is its flag of success
        return _Reply(*pickle.loads(message))


class RemoteCopy(GymCopy):
    """A Gymnasium env in another process."""

    def __init__(self, pipe: _Pipe, slot: int = 0) -> None:
        self._pipe = pipe
        self._slot = slot

    def __reduce__(self) -> NoReturn:
        raise TypeError("its copies live in processes of their own")

    def profile(self) -> Profile:
        profile: Profile = self._ask("call_copy", "profile")
        return profile

    def reset(
        self, seeds: Seeds, seeded: bool, options: dict[str, Any] | None
    ) -> tuple[Observation, Info]:
        seed_globals(seeds.policy)  # this process's, which only the policy draws from
        observation, info = self._ask("call_copy", "reset", seeds, seeded, options)
        return observation, info

    def step(self, action: Action) -> Transition:
        transition: Transition = self._ask("call_copy", "step", action)
        return transition

    def attribute(self, name: str) -> Any:
        is_method, value = self._ask("read_attribute", name)
        if not is_method:
            return value

        def call_there(*arguments: object, **options: object) -> object:
            return self._ask("call_attribute", name, arguments, options)

        return call_there

    def masks(self) -> Array:
        masks: Array = self._ask("call_copy", "masks")
        return masks

    def picture(self) -> Array | None:
        picture: Array | None = self._ask("call_copy", "picture")
        return picture

    def counters(self) -> dict[str, int]:
        counters: dict[str, int] = self._ask("call_copy", "counters")
        return counters

    def duplicate(self) -> Copy | None:
        slot = self._ask("duplicate")
        return None if slot is None else RemoteCopy(self._pipe, slot)

    def release(self) -> None:
        # After an interrupt the process may be stuck or gone, and must not hold us up.
        if not self._pipe.awaits_reply:
            with contextlib.suppress(OSError, RuntimeError):
                self._ask("detach")

    def send(self, method: str, *arguments: object) -> None:
        """Call a method of the server without waiting. `receive` must follow."""
        self._pipe.send(self._slot, method, arguments)

    def receive(self) -> _Reply:
        return self._pipe.receive()

    def _ask(self, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.receive().unwrap()


def remote_copies(vector: Any, setup: Setup) -> list[RemoteCopy]:
    """A copy for each process of an ``AsyncVectorEnv`` or a ``SubprocVecEnv``."""
    if vector.closed:
        raise ValueError("env has been closed; build it again")
    if isinstance(vector, AsyncVectorEnv):
        vector.call("__setattr__", _SERVER, _Server())
        pipes = [_Pipe(connection, is_gymnasium=True) for connection in vector.parent_pipes]
    else:
        vector.env_method("__setattr__", _SERVER, _Server())
        pipes = [_Pipe(connection, is_gymnasium=False) for connection in vector.remotes]
    copies = [RemoteCopy(pipe) for pipe in pipes]
    for copy in copies:
        copy.send("attach", _pickled(setup))
    replies = [copy.receive() for copy in copies]
    errors = [reply.error for reply in replies if reply.error is not None]
    if errors:
        for copy in copies:
            copy.release()
        raise errors[0]
    return copies


class RemoteLanes(CopyLanes):
    """A lane for each of the copies, which step in parallel."""

    def __init__(self, copies: Sequence[RemoteCopy], space: Space) -> None:
        super().__init__(GivenCopies(copies), space, len(copies), distinct=True)
        self._copy_in_lane = copies

    def _step_each(self, lanes: list[int], actions: Actions, results: list[Transition]) -> None:
        copies = [self._copy_in_lane[lane] for lane in lanes]
        for copy, action in zip(copies, actions, strict=True):
            copy.send("call_copy", "step", action)
        # Every reply is read before any error is raised, or the pipes would be left out of step.
        replies = [copy.receive() for copy in copies]
        for reply in replies:
            results.append(reply.unwrap())
