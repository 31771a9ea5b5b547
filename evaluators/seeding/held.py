"""Finding what an env, a policy or a cost function holds: generators, the user's env, a GPU.

Seeding the generators makes a run repeatable. One that the search misses shows up in the checks, as
episodes that cannot be reproduced.
"""

import contextlib
import inspect
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, islice
from typing import Any

import gymnasium as gym
import numpy as np

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_LEAVES = (str, bytes, int, float, np.ndarray, np.generic, types.NoneType)
_DEPTH, _BREADTH, _VISITS = 5, 64, 1000
_NO_ACCELERATOR = ("cpu", "azure")  # ONNX Runtime lists the second beside the first
_SKIPPED = ("_np_random", "spec", "__builtins__", "__loader__", "__spec__")
LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def held_generators(*roots: object, in_code: bool = True, lazy: bool = True) -> list[Any]:
    """The generators within reach, in an order that is the same in any process.

    With ``in_code``, also those that the user's classes and functions name. With ``lazy``, also
    those that Gymnasium's spaces would make on first use.
    """
    return _search(roots, is_generator, in_code=in_code, lazy=lazy)


def holds_any(roots: Iterable[object], things: Iterable[object]) -> bool:
    """Whether any of the very objects is within reach."""
    wanted = set(map(id, things))
    return bool(wanted and _search(roots, lambda item: id(item) in wanted, lazy=False))


def held_accelerator(*roots: object) -> str | None:
    """The device, other than the CPU, of the first network or array within reach that has one."""
    found = _search(roots, lambda item: _accelerator(item) is not None, lazy=False)
    return _accelerator(found[0]) if found else None


def _accelerator(item: Any) -> str | None:
    torch, jax, onnx = map(sys.modules.get, ("torch", "jax", "onnxruntime"))
    devices: Iterable[str] = ()
    if torch and isinstance(item, torch.nn.Module):
        devices = (tensor.device.type for tensor in chain(item.parameters(), item.buffers()))
    elif torch and isinstance(item, torch.Tensor):
        devices = [item.device.type]
    elif jax and isinstance(item, jax.Array):
        devices = (device.platform for device in item.devices())
    elif onnx and isinstance(item, onnx.InferenceSession):
        devices = (name.removesuffix("ExecutionProvider") for name in item.get_providers())
    return next((name for name in devices if name.lower() not in _NO_ACCELERATOR), None)


def _search(
    roots: Iterable[object], wanted: Callable[[object], bool], *, in_code: bool = True, lazy: bool
) -> list[Any]:
    found = []
    level, seen = list(roots), {}
    for _ in range(_DEPTH):
        deeper: list[Any] = []
        for item in level:
            if isinstance(item, _LEAVES) or id(item) in seen:
                continue
            seen[id(item)] = item  # kept alive, so that its id is not used again
            if wanted(item):
                found.append(item)
            else:
                deeper += _contents(item, lazy)
                deeper += _named_in_code(item) if in_code else ()
        level = deeper[:_VISITS]
    return found


def is_generator(item: object) -> bool:
    if isinstance(item, _GENERATORS):
        return not isinstance(item, random.SystemRandom)
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Generator)


def _contents(holder: object, lazy: bool) -> Iterable[Any]:
    if isinstance(holder, type | types.FunctionType):
        return ()
    if isinstance(holder, types.ModuleType):
        return _attributes(holder) if _is_users(holder) else ()
    if isinstance(holder, types.MethodType | types.BuiltinMethodType):
        return [holder.__self__, getattr(holder, "__func__", None)]
    if isinstance(holder, partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if isinstance(holder, dict):
        return _members(holder.values())
    if isinstance(holder, list | tuple):
        return _members(holder)
    if isinstance(holder, gym.Space):
        if lazy and holder._np_random is None:
            holder._np_random = np.random.default_rng()
        return [holder._np_random, *_attributes(holder)]
    return _attributes(holder)


def _members(collection: Iterable[Any]) -> list[Any]:
    """Only the first few, if those are plain data."""
    first = list(islice(collection, _BREADTH))
    is_data = all(isinstance(item, (*_LEAVES, dict, list, tuple)) for item in first)
    return first if is_data else list(islice(collection, _VISITS))


def _attributes(holder: object) -> list[Any]:
    """All but Gymnasium's own generator, which is seeded with the env, and its spec."""
    with contextlib.suppress(Exception):  # a proxy may raise anything
        members = vars(holder)
        return [members[name] for name in sorted(members) if name not in _SKIPPED]
    return []


def _named_in_code(holder: object) -> list[Any]:
    if isinstance(holder, types.FunctionType):
        named = [*(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values()]
        with contextlib.suppress(ValueError):  # a cell that is not yet filled
            variables = inspect.getclosurevars(holder)
            named += [value for _, value in sorted(variables.nonlocals.items())]
            if not holder.__code__.co_filename.startswith(LIBRARIES):
                named += [value for _, value in sorted(variables.globals.items())]
        return named
    kind = holder if isinstance(holder, type) else type(holder)
    return [member for base in kind.__mro__ if _is_users(base) for member in _attributes(base)]


def _is_users(code: type | types.ModuleType) -> bool:
    """Whether a class or module comes from the user, and not from Python or a library."""
    if isinstance(code, types.ModuleType):
        module = code.__name__
    else:
        module = getattr(code, "__module__", "builtins")  # SWIG's types have none
    file = getattr(sys.modules.get(module), "__file__", None)
    return not file.startswith(LIBRARIES) if file else module not in sys.builtin_module_names
