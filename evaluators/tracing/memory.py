"""`Memory`: all that some code can reach, at one moment.

A trace runs a function once, and keeps whatever it read as a constant. That is right only if
calling the function changes nothing that it reads, which two of these can show.
"""

import gc
import io
import logging
import operator
import sys
import types
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from evaluators.seeding.held import LIBRARIES, is_generator

_VALUES = (str, bytes, int, float, complex, np.generic, types.NoneType)
_OUTPUTS = (logging.Logger, io.IOBase)  # written to, and never read back
_MOST_OBJECTS = 50_000
#: These number the modules or traces that they make, wherever they are installed.
_FRAMEWORKS = ("jax", "jaxlib", "flax", "haiku", "equinox", "evaluators")


class Sealed(ABC):
    """An object of ours, whose workings other code has no way to read."""

    @abstractmethod
    def public_parts(self) -> list[object]: ...


class Memory:
    """The nearest objects within reach of ``roots``, and what each of them holds.

    Attributes
    ----------
    generators
        The random generators among them.
    """

    def __init__(self, *roots: object) -> None:
        self.generators: list[Any] = []
        self._parts: list[object] = list(roots)
        waiting = deque(roots)
        seen: set[int] = set()
        while waiting and len(seen) < _MOST_OBJECTS:
            item = waiting.popleft()
            if isinstance(item, _VALUES) or id(item) in seen:
                continue
            seen.add(id(item))
            if is_generator(item):
                self.generators.append(item)
                continue
            parts = _parts(item)
            self._parts += [len(parts), *parts]  # which keeps them alive, so no id is used again
            waiting += parts

    def same_as(self, other: "Memory") -> bool:
        ours, theirs = self._parts, other._parts
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))


def _same(one: object, other: object) -> bool:
    if one is other:
        return True
    return type(one) is type(other) and isinstance(one, _VALUES) and bool(one == other)


def _parts(item: Any) -> list[Any]:
    if isinstance(item, Sealed):
        return item.public_parts()
    if isinstance(item, np.ndarray):
        return list(item.flat) if item.dtype.hasobject else [zlib.crc32(item.tobytes())]
    if isinstance(item, types.FunctionType):
        return _named_by(item)
    if isinstance(item, types.ModuleType):
        return [] if _is_library(item.__name__) else _attributes(item)
    if isinstance(item, type):
        return [] if _is_library(item.__module__) else [*_attributes(item), *item.__bases__]
    if isinstance(item, _OUTPUTS):
        return []
    if _is_jaxs(item):  # its arrays never change, and its caches are no part of a result
        return [getattr(item, "__dict__", {}).get("__wrapped__")]
    if isinstance(item, dict):
        return [*item, *item.values()]
    # Asking for its attributes first makes Python gather them in a dict, once and for all.
    attributes = getattr(item, "__dict__", None)
    parts = [attributes if type(attributes) is dict else None, type(item), *gc.get_referents(item)]
    return [*parts, _position(item)] if isinstance(item, Iterator) else parts


def _is_library(module: object) -> bool:
    """A library's objects are searched, but not its globals, which are caches and counters."""
    name = str(module)
    if name.partition(".")[0] in _FRAMEWORKS or name in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return file.startswith(LIBRARIES) or "site-packages" in file or "dist-packages" in file


def _is_jaxs(item: object) -> bool:
    package = str(type(item).__module__).partition(".")[0]
    return package in ("jax", "jaxlib") and not isinstance(item, partial)


def _attributes(holder: object) -> list[Any]:
    own = vars(holder).items()
    return [value for name, value in own if callable(value) or not name.startswith("__")]


def _named_by(function: types.FunctionType) -> list[Any]:
    named = [function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)]
    if _is_library(function.__globals__.get("__name__")):
        return named
    return [*named, *map(function.__globals__.get, _names(function.__code__))]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _position(iterator: Iterator[object]) -> object:
    """How far an iterator has gone, where the objects that it holds do not show that."""
    if isinstance(iterator, count):
        return repr(iterator)
    if isinstance(iterator, types.GeneratorType):
        return iterator.gi_frame and iterator.gi_frame.f_lasti
    return operator.length_hint(iterator)
