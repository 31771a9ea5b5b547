"""What a user's function or object holds: random generators, memory, or nothing but constants."""

import contextlib
import dis
import math
import random
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_DATA = (str, bytes, int, float, range, np.ndarray, np.generic, type(None))
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_DEPTH, _BREADTH, _VISITS = 6, 200, 5000
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_WRITES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE"}
_MUTATORS = {"append", "appendleft", "extend", "insert", "pop", "popleft", "update", "next", "send"}
_IMPURE_NAMES = {"random", "empty", "open", "input", "eval", "exec", "getattr", "__import__", "id"}


def held_generators(root: Any) -> list[Any]:
    """The random generators within reach. Copies would repeat their draws, unless reseeded."""
    return list(filter(_is_generator, _reachable(root)))


def remembers(root: Any) -> bool:
    """Whether the user's code writes to anything that may outlast a call."""
    for code in _own_code(_reachable(root)):
        for step in dis.get_instructions(code):
            nonlocal_write = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            if step.opname in _WRITES or nonlocal_write or _MUTATORS & set(code.co_names):
                return True
    return False


def is_pure(root: Any) -> bool:
    """Whether a function plainly depends on its arguments alone.

    It may use constants, ``math``, numpy without its generators, and other such functions.
    """
    items = list(_reachable(root))
    for code in _own_code(items):
        imports = any(step.opname == "IMPORT_NAME" for step in dis.get_instructions(code))
        if imports or _IMPURE_NAMES & set(code.co_names):
            return False
    return all(map(_is_harmless, items)) and not remembers(root)


def _is_harmless(item: Any) -> bool:
    if isinstance(item, types.BuiltinFunctionType):
        return item.__module__ == "math"
    if isinstance(item, types.FunctionType):
        return not item.__code__.co_filename.startswith(_LIBRARIES)
    plain = isinstance(item, (*_DATA, *_CONTAINERS, np.ufunc, partial, types.MethodType))
    return plain or item is math or item is np or _is_users(type(item))


def _is_generator(item: Any) -> bool:
    torch = type(item).__name__ == "Generator" and type(item).__module__.startswith("torch")
    return torch or (isinstance(item, _GENERATORS) and not isinstance(item, random.SystemRandom))


def _is_users(kind: type) -> bool:
    """Whether a class comes from the user, and not from Python or an installed library."""
    module = getattr(kind, "__module__", "builtins")  # SWIG's types have none
    file = getattr(sys.modules.get(module), "__file__", None)
    return not file.startswith(_LIBRARIES) if file else module not in sys.builtin_module_names


def _own_code(items: Iterable[Any]) -> Iterator[types.CodeType]:
    for item in items:
        if isinstance(item, types.FunctionType) and _is_harmless(item):
            yield from _nested(item.__code__)


def _nested(code: types.CodeType) -> list[types.CodeType]:
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return [code, *(found for const in inner for found in _nested(const))]


def _reachable(root: Any) -> Iterator[Any]:
    """An object and what it refers to, breadth first, in the same order in any process."""
    level, seen = [root], {}
    for _ in range(_DEPTH):
        fresh = []
        for item in level:
            if id(item) not in seen and not isinstance(item, _DATA):
                seen[id(item)] = item
                fresh.append(item)
        yield from fresh
        level = list(islice((part for holder in fresh for part in _parts(holder)), _VISITS))


def _parts(holder: Any) -> Iterable[Any]:
    if isinstance(holder, types.ModuleType | type) or _is_generator(holder):
        return ()
    if isinstance(holder, types.FunctionType):
        names = [name for code in _nested(holder.__code__) for name in code.co_names]
        parts = [holder.__globals__.get(name) for name in names]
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
    # Gymnasium's own generator is made lazily, and an env's is seeded through reset().
    parts = [holder.np_random] if isinstance(holder, gym.Space) else []
    for owner in (holder, *filter(_is_users, type(holder).__mro__)):
        with contextlib.suppress(Exception):  # proxies may raise anything
            members = vars(owner)
            names = sorted(name for name in members if name == "__call__" or name[:2] != "__")
            parts += [members[name] for name in names if name != "_np_random"]
    return parts
