"""A hash of the code and the weights behind a policy and an env, to see that one has changed.

It follows attributes and members, and takes in:

- the code of functions and of the user's classes, and the variables that the user's code names;
- arrays and tensors;
- numbers and text, except the attributes of a library's objects, which may be clocks or handles;
- the names and versions of the libraries' classes.

Of an env it takes only the classes, since the attributes change with each episode. Nor does it see
files, or a change inside a library. So equal fingerprints are evidence and not proof, and unequal
ones only mean that saved episodes must be checked.
"""

import hashlib
import os
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from evaluators.seeding.held import NAMESPACES, attributes_of, is_env, is_users, variables_of
from mcp_gym.aliases import Array

_SCALARS = (str, bytes, int, float, complex, np.generic, types.NoneType)
_OUR_PACKAGES = ("evaluators", "mcp_gym")  # libraries, even where they are run from a checkout
_INNER_ENVS = ("env", "venv", "envs")
# So that a data set or a replay buffer within reach does not delay the run.
_MOST_OBJECTS = 200_000
_MOST_NUMBERS = 2**24  # of one array; a larger one is sampled evenly


def fingerprint(*roots: object) -> str:
    """A SHA-256 that is the same in any process in which the roots were built in the same way."""
    digest = hashlib.sha256()
    seen: dict[int, object] = {}  # holds each object, so that its id is not used again
    queue = deque(roots)
    for _ in range(_MOST_OBJECTS):
        if not queue:
            break
        item = queue.popleft()
        with suppress(Exception):  # a proxy may raise anything
            if isinstance(item, _SCALARS):
                digest.update(f"{item!r},".encode())
            elif id(item) not in seen:
                seen[id(item)] = item
                if isinstance(item, np.ndarray) and not item.dtype.hasobject:
                    digest.update(_bytes_of(item))
                else:
                    queue.extend(_parts(item))
    if queue:  # the rest may have changed, so it must equal no other
        digest.update(os.urandom(16))
    return digest.hexdigest()


def _bytes_of(array: Array) -> bytes:
    if array.size > _MOST_NUMBERS:
        array = array.flat[:: array.size // _MOST_NUMBERS + 1]
    return array.tobytes()


def _parts(item: object) -> Iterable[object]:
    """What stands for an object in the hash, in an order that is the same in any process."""
    if isinstance(item, dict):
        return [type(item), *item.keys(), *item.values()]
    if isinstance(item, list | tuple | deque):
        return [type(item), len(item), *item]
    if isinstance(item, set | frozenset):
        return sorted(repr(member) for member in item if isinstance(member, _SCALARS))
    if isinstance(item, np.ndarray):
        return list(item.flat)
    if isinstance(item, types.FunctionType):
        is_ours = _package(item) in _OUR_PACKAGES  # whose globals may be caches
        return [item.__code__] if is_ours else [item.__code__, *variables_of(item)]
    if isinstance(item, types.CodeType):
        return [item.co_code, *item.co_consts, *item.co_names]
    if isinstance(item, types.MethodType | types.BuiltinMethodType):
        return [item.__name__, item.__self__, getattr(item, "__func__", None)]
    if isinstance(item, partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, staticmethod | classmethod):
        return [item.__func__]
    if isinstance(item, property):
        return [item.fget]
    if isinstance(item, cached_property):
        return [item.func]
    if isinstance(item, type):
        return [item.__qualname__, *item.__bases__, *_of_namespace(item)]
    if isinstance(item, types.ModuleType):
        return [item.__name__, *_of_namespace(item)]
    return _of_instance(item)


def _of_namespace(owner: type | types.ModuleType) -> list[object]:
    """All that the user's class or module defines, or else the version of the library."""
    if not _is_users(owner):
        return [vars(sys.modules[_package(owner)]).get("__version__")]
    # The names that Python adds hold such things as the file's path.
    return [
        value
        for name, value in sorted(vars(owner).items())
        if not name.startswith("__") or isinstance(value, types.FunctionType)
    ]


def _of_instance(item: object) -> Iterator[object]:
    torch = sys.modules.get("torch")
    jax = sys.modules.get("jax")
    attributes = attributes_of(item)
    yield type(item)
    if torch and isinstance(item, torch.Tensor):
        yield item.detach().cpu().double().numpy()  # numpy lacks some of torch's types
    elif jax and isinstance(item, jax.Array):
        yield np.asarray(item)
    elif is_env(item):
        yield from map(attributes.get, _INNER_ENVS)
    else:
        if torch and isinstance(item, torch.jit.ScriptModule):  # whose weights are not attributes
            yield item.state_dict()
        takes_scalars = _is_users(type(item)) or isinstance(item, NAMESPACES)
        for _, value in sorted(attributes.items()):
            if takes_scalars or not isinstance(value, _SCALARS):
                yield value


def _is_users(owner: type | types.ModuleType) -> bool:
    return is_users(owner) and _package(owner) not in _OUR_PACKAGES


def _package(owner: type | types.ModuleType | types.FunctionType) -> str:
    module = owner.__name__ if isinstance(owner, types.ModuleType) else owner.__module__
    return str(module).partition(".")[0]
