"""Finding what an env, a policy or a cost function holds: generators, the user's env, a GPU.

The search follows attributes, members and the variables that the user's code names, a few levels
deep. Seeding the generators makes a run repeatable. One that the search misses shows up in the
checks, as episodes that cannot be reproduced.
"""

import argparse
import contextlib
import gc
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import TypeGuard

import gymnasium as gym
import numpy as np

from evaluators.seeding.generators import RandomGenerator

#: The folders of Python's own modules and of installed packages. Any other code is the user's.
LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
#: Python's own classes whose attributes are all the user's, such as a script's options.
NAMESPACES = (types.SimpleNamespace, argparse.Namespace)

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_LEAVES = (str, bytes, int, float, np.ndarray, np.generic, types.NoneType)
_PLAIN_DATA = (*_LEAVES, dict, list, tuple)
# The search runs several times in each evaluation, and must stay quick beside a large data set.
_MOST_LEVELS = 5
_MOST_IN_A_LEVEL = 1000
_MOST_PLAIN_MEMBERS = 64
_NO_ACCELERATOR = ("cpu", "azure")  # ONNX Runtime lists the second beside the first
_SKIPPED = ("_np_random", "spec", "__builtins__", "__loader__", "__spec__")
_PHYSICS = ("MjData", "b2Body", "b2World")


def held_generators(
    *roots: object, in_code: bool = True, lazy: bool = True
) -> list[RandomGenerator]:
    """The generators within reach, in an order that is the same in any process.

    With ``in_code``, also those that the user's classes and functions name. With ``lazy``, also
    those that Gymnasium's spaces would make on first use.
    """
    found = _search(roots, is_generator, in_code=in_code, lazy=lazy)
    return list(filter(is_generator, found))


def is_generator(item: object) -> TypeGuard[RandomGenerator]:
    """Whether it is a random generator that can be seeded."""
    if isinstance(item, _GENERATORS):
        return not isinstance(item, random.SystemRandom)
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(item, torch.Generator)


def holds_any(roots: Iterable[object], things: Iterable[object]) -> bool:
    """Whether any of these very ``things`` is within reach of the ``roots``."""
    wanted = {id(thing) for thing in things}
    if not wanted:
        return False
    return bool(_search(roots, lambda item: id(item) in wanted))


def held_accelerator(*roots: object) -> str | None:
    """The device, other than the CPU, of the first network or array within reach that has one."""
    found = _search(roots, lambda item: _accelerator(item) is not None)
    return _accelerator(found[0]) if found else None


def is_users(code: type | types.ModuleType) -> bool:
    """Whether a class or module comes from the user, and not from Python or a library."""
    if isinstance(code, types.ModuleType):
        module = code.__name__
    else:
        module = getattr(code, "__module__", "builtins")  # SWIG's types have none
    file = getattr(sys.modules.get(module), "__file__", None)
    if file:
        return not file.startswith(LIBRARIES)
    return module not in sys.builtin_module_names  # a notebook has no file either


def is_env(item: object) -> bool:
    """Whether it is an env, or a vector env of Gymnasium, SB3 or the like."""
    if isinstance(item, gym.Env | gym.vector.VectorEnv):
        return True
    return "num_envs" in attributes_of(item) and hasattr(type(item), "step")


def env_with_physics(item: object) -> object | None:
    """The env whose state this is, if it is MuJoCo's data or a Box2D body or world."""
    if type(item).__name__ not in _PHYSICS:
        return None
    everything: list[object] = gc.get_objects()
    for candidate in everything:
        is_an_env = issubclass(type(candidate), gym.Env)  # isinstance would wake a proxy
        if is_an_env and any(part is item for part in attributes_of(candidate).values()):
            return candidate
    return None


def attributes_of(holder: object) -> dict[str, object]:
    """An object's own attributes, slots included, without running any of its code."""
    found: dict[str, object] = {}
    with contextlib.suppress(Exception):  # a proxy may raise anything
        found |= vars(holder)
    for kind in type(holder).__mro__:
        if "__slots__" not in vars(kind):
            continue
        for name, slot in vars(kind).items():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # it is empty
                    found[name] = slot.__get__(holder)
    return found


def variables_of(function: types.FunctionType) -> list[object]:
    """Its defaults, its closure and, if it is the user's, the globals that it names."""
    code = function.__code__
    variables = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in sorted(cells):
        with contextlib.suppress(ValueError):  # it is not yet filled
            variables.append(cells[name].cell_contents)
    if not code.co_filename.startswith(LIBRARIES):
        names = {name for inner in nested_code(code) for name in inner.co_names}
        scope = function.__globals__
        variables += [scope[name] for name in sorted(names) if name in scope]
    return variables


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """A function's code, and that of the comprehensions and the functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


def _accelerator(item: object) -> str | None:
    for device in _devices(item):
        if device.lower() not in _NO_ACCELERATOR:
            return device
    return None


def _devices(item: object) -> Iterable[str]:
    # A framework that nobody has imported has made no objects.
    torch = sys.modules.get("torch")
    jax = sys.modules.get("jax")
    onnx = sys.modules.get("onnxruntime")
    if torch and isinstance(item, torch.nn.Module):
        return (tensor.device.type for tensor in chain(item.parameters(), item.buffers()))
    if torch and isinstance(item, torch.Tensor):
        return [item.device.type]
    if jax and isinstance(item, jax.Array):
        return (device.platform for device in item.devices())
    if onnx and isinstance(item, onnx.InferenceSession):
        return (name.removesuffix("ExecutionProvider") for name in item.get_providers())
    return ()


def _search(
    roots: Iterable[object],
    is_wanted: Callable[[object], bool],
    *,
    in_code: bool = True,
    lazy: bool = False,
) -> list[object]:
    """The wanted objects, breadth first. The search does not look inside them."""
    found = []
    seen: dict[int, object] = {}  # holds each object, so that its id is not used again
    level = list(roots)
    for _ in range(_MOST_LEVELS):
        deeper: list[object] = []
        for item in level:
            if isinstance(item, _LEAVES) or id(item) in seen:
                continue
            seen[id(item)] = item
            if is_wanted(item):
                found.append(item)
                continue
            deeper += _contents(item, lazy)
            if in_code:
                deeper += _named_in_code(item)
        level = deeper[:_MOST_IN_A_LEVEL]
    return found


def _contents(holder: object, lazy: bool) -> Iterable[object]:
    if isinstance(holder, type | types.FunctionType):
        return ()
    if isinstance(holder, types.ModuleType):
        return _attributes(holder) if is_users(holder) else ()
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


def _members(collection: Collection[object]) -> list[object]:
    """Only the first few, if those are plain data."""
    first = list(islice(collection, _MOST_PLAIN_MEMBERS))
    if all(isinstance(item, _PLAIN_DATA) for item in first):
        return first
    return list(islice(collection, _MOST_IN_A_LEVEL))


def _attributes(holder: object) -> list[object]:
    """All but Gymnasium's own generator, which is seeded with the env, and its spec."""
    members = attributes_of(holder)
    return [members[name] for name in sorted(members, key=str) if name not in _SKIPPED]


def _named_in_code(holder: object) -> list[object]:
    """A function's variables, or else the attributes of the user's classes behind an object."""
    if isinstance(holder, types.FunctionType):
        return variables_of(holder)
    kind = holder if isinstance(holder, type) else type(holder)
    return [member for base in kind.__mro__ if is_users(base) for member in _attributes(base)]
