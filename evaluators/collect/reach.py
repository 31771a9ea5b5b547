"""`Reach`: all that a user's cost or event function can get at, read from its code.

Its results cannot show that a function has no memory. A count of steps in a row stays at zero in
every trial, and if episodes that run side by side share it, it never gets anywhere. So a function
is taken to have memory unless it has no means of keeping any.
"""

import dis
import types
from collections import deque, namedtuple
from collections.abc import Iterable
from enum import Enum
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from evaluators.policies.batched import Batched
from evaluators.seeding.held import (
    LIBRARIES,
    NAMESPACES,
    attributes_of,
    is_users,
    nested_code,
    variables_of,
)

_VALUES = (str, bytes, int, float, complex, range, Enum, np.generic, np.dtype, types.NoneType)
_CONTAINERS = (list, dict, set, deque, bytearray, np.ndarray)
#: These keep nothing but the parts that are followed.
_CODE = (
    tuple,
    frozenset,
    type,
    types.ModuleType,
    types.FunctionType,
    types.MethodType,
    types.BuiltinFunctionType,
    partial,
    property,
    staticmethod,
    classmethod,
    np.ufunc,
    type(np.sum),
)
#: What a class holds for each field of its slots, or of a named tuple.
_FIELDS = (types.MemberDescriptorType, type(vars(namedtuple("_", "field"))["field"]))
_PLAIN_BASES = ("builtins", "abc", "typing")  # modules whose classes add no state to the user's
_MOST_MEMBERS = 1000  # of a container, since a table of numbers may be large

# The ways to assign a name outside a call, and to change a container.
_ASSIGNING_OPERATIONS = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"}
_ASSIGNING_NAMES = {"setattr", "__setattr__", "__dict__", "vars", "globals", "exec"}
_CHANGING_OPERATIONS = {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"}
_CHANGING_NAMES = {
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse"),
    *("add", "discard", "update", "setdefault", "popitem", "__setitem__", "__delitem__"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
    *("appendleft", "extendleft", "popleft", "rotate"),
    *("heappush", "heappop", "heappushpop", "heapreplace", "insort", "setitem"),
    *("fill", "put", "putmask", "place", "copyto", "at", "out"),
}


class Reach:
    """The objects that a function names, and in turn the attributes of the user's that it names.

    Attributes
    ----------
    objects
        All of those, except plain values.
    """

    def __init__(self, function: object) -> None:
        self._names = {"__call__", "__getitem__"}
        # Each function that is found may name more attributes of the objects found before it.
        while True:
            self.objects = self._follow(function)
            names = {name for code in self._code for name in _names_in(code)}
            if names <= self._names:
                break
            self._names |= names

    @property
    def may_remember(self) -> bool:
        """Whether one call can leave anything behind for the next."""
        if any(_is_opaque(item) for item in self.objects):
            return True
        if self._names & _ASSIGNING_NAMES or any(map(_assigns_outside, self._functions)):
            return True
        if not any(isinstance(item, _CONTAINERS) for item in self.objects):
            return False
        return bool(self._names & _CHANGING_NAMES) or any(map(_changes_in_place, self._code))

    @property
    def _functions(self) -> list[types.FunctionType]:
        """The user's, and any that was passed itself."""
        return [
            item
            for item in self.objects
            if isinstance(item, types.FunctionType)
            and (item is self.objects[0] or not item.__code__.co_filename.startswith(LIBRARIES))
        ]

    @property
    def _code(self) -> list[types.CodeType]:
        return [code for function in self._functions for code in nested_code(function.__code__)]

    def _follow(self, function: object) -> list[object]:
        found: dict[int, object] = {}
        queue = deque([function])
        while queue:
            item = queue.popleft()
            if not isinstance(item, _VALUES) and id(item) not in found:
                found[id(item)] = item
                queue.extend(self._parts(item))
        return list(found.values())

    def _parts(self, item: object) -> Iterable[object]:
        if isinstance(item, types.FunctionType):
            return variables_of(item)
        if isinstance(item, types.MethodType):
            return [item.__func__, item.__self__]
        if isinstance(item, types.BuiltinMethodType):
            self._names.add(item.__name__)
            return [item.__self__]
        if isinstance(item, partial):
            return [item.func, *item.args, *item.keywords.values()]
        if isinstance(item, Batched):
            return [item.function]
        if isinstance(item, staticmethod | classmethod):
            return [item.__func__]
        if isinstance(item, property):
            return [item.fget]
        if isinstance(item, cached_property):
            return [item.func]
        if isinstance(item, types.ModuleType):
            return self._named(item) if is_users(item) else ()
        if isinstance(item, type):
            return [part for base in item.__mro__ if is_users(base) for part in self._named(base)]
        members: Iterable[object] = ()
        if isinstance(item, dict):
            members = islice(item.values(), _MOST_MEMBERS)
        elif isinstance(item, list | tuple | deque):
            members = islice(item, _MOST_MEMBERS)
        if is_users(type(item)) or isinstance(item, NAMESPACES):
            return chain(members, [type(item)], self._named(item))
        return members

    def _named(self, owner: object) -> list[object]:
        return [
            value
            for name, value in attributes_of(owner).items()
            if name in self._names and not isinstance(value, _FIELDS)
        ]


def _names_in(code: types.CodeType) -> set[str]:
    """With its text, which may be a keyword or an argument of ``getattr``."""
    constants = [
        item
        for constant in code.co_consts
        for item in (constant if isinstance(constant, tuple) else [constant])
    ]
    return {*code.co_names, *(item for item in constants if isinstance(item, str))}


def _is_opaque(item: object) -> bool:
    """Whether it is a library's object, such as an iterator, which may change in any call."""
    if isinstance(item, _CODE + _CONTAINERS + NAMESPACES):
        return False
    kind = type(item)
    if not is_users(kind):
        return True
    return not all(is_users(base) or base.__module__ in _PLAIN_BASES for base in kind.__mro__)


def _assigns_outside(function: types.FunctionType) -> bool:
    """Whether it assigns a global, an attribute or a variable of its closure."""
    closure = function.__code__.co_freevars
    for code in nested_code(function.__code__):
        for instruction in dis.get_instructions(code):
            if instruction.opname in _ASSIGNING_OPERATIONS:
                return True
            if instruction.opname == "STORE_DEREF" and instruction.argval in closure:
                return True
    return False


def _changes_in_place(code: types.CodeType) -> bool:
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        # Such as +=, whose instruction was renamed in Python 3.11.
        is_augmented = name.startswith("INPLACE_") or (
            name == "BINARY_OP" and instruction.argrepr.endswith("=")
        )
        if is_augmented or name in _CHANGING_OPERATIONS:
            return True
    return False
