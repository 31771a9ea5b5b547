"""Reading a pickle as a description, without importing or calling anything that it names.

An unpickler with an allow-list still lets the file call the allowed functions, and set the state
of real objects, with arguments of its own. Here a name becomes a `Name` and a call becomes a
`Call`. Both are inert, and `evaluators.sb3.values` rebuilds the few that an agent needs.
"""

import pickletools
from dataclasses import dataclass, field
from typing import IO, Any

from evaluators.sb3.reading import MIB, Budget, Untrusted

MAX_PICKLE_BYTES = 256 * MIB
MAX_INSTRUCTIONS = 500_000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}


@dataclass(frozen=True)
class Name:
    """A class or function that the pickle would import."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False)
class Call:
    """An object that the pickle would make, with the state and items it would then be given."""

    callee: Any
    args: Any
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)


def describe(stream: IO[bytes], what: str) -> Any:
    """The next pickle in ``stream``, as plain containers, `Name` and `Call`."""
    return Reader(what).read(stream)


class Reader:
    """The pickle machine, less its powers. ``names`` collects all that it would have imported."""

    def __init__(self, what: str) -> None:
        self.names: set[Name] = set()
        self._what = what
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def read(self, stream: IO[bytes]) -> Any:
        budget = Budget(self._what, MAX_INSTRUCTIONS, "pickle instructions")
        for opcode, argument, _ in pickletools.genops(stream):
            budget.spend()
            self._step(opcode.name, argument)
        return self._stack.pop()

    def _step(self, code: str, argument: Any) -> None:
        match code:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self._marks.append(len(self._stack))
            case "POP":
                self._pop(1)
            case "POP_MARK":
                self._pop()
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else argument] = self._stack[-1]
            case "APPEND" | "APPENDS" | "ADDITEMS":
                self._extend(self._pop(1 if code == "APPEND" else None))
            case "SETITEM" | "SETITEMS":
                self._update(self._pop(2 if code == "SETITEM" else None))
            case "BUILD":
                state = self._stack.pop()
                self._stack[-1].state = state
            case _:
                self._stack.append(self._value(code, argument))

    def _value(self, code: str, argument: Any) -> Any:
        if code in _LITERALS:
            return argument
        if code in _CONSTANTS:
            return _CONSTANTS[code]
        match code:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(_TUPLES.get(code)))
            case "EMPTY_SET" | "FROZENSET":
                return Call(Name("builtins", "set"), self._pop(0 if code == "EMPTY_SET" else None))
            case "GLOBAL" | "STACK_GLOBAL":
                return self._name(*(argument.split(" ", 1) if argument else self._pop(2)))
            case "REDUCE" | "NEWOBJ":
                return Call(*self._pop(2))
            case "NEWOBJ_EX":
                return Call(*self._pop(3)[:2])
            case "BINPERSID":
                return Call(Name("pickle", "persistent_load"), self._pop(1))
        raise Untrusted(self._what, f"the pickle instruction {code}")

    def _pop(self, count: int | None = None) -> list[Any]:
        """The top ``count`` values, or all above the last mark."""
        start = self._marks.pop() if count is None else len(self._stack) - count
        if start < 0:
            raise ValueError("the pickle's stack is empty")
        values = self._stack[start:]
        del self._stack[start:]
        return values

    def _name(self, module: Any, name: Any) -> Name:
        if not (isinstance(module, str) and isinstance(name, str)):
            raise TypeError("a pickled name must be text")
        self.names.add(Name(module, name))
        return Name(module, name)

    def _extend(self, values: list[Any]) -> None:
        target = self._stack[-1]
        (target if isinstance(target, list) else target.elements).extend(values)

    def _update(self, values: list[Any]) -> None:
        target = self._stack[-1]
        items = target if isinstance(target, dict) else target.items
        for key, value in zip(values[::2], values[1::2], strict=True):
            # Hashing a deeply nested tuple can take for ever, or crash the interpreter.
            items[Call(Name("builtins", "tuple"), key) if isinstance(key, tuple) else key] = value
