"""Reading a pickle as a description, without importing or calling anything that it names.

An unpickler with an allow-list still lets the file call the allowed functions, and set the state
of real objects, with arguments of its own. Here a name becomes a `Name` and a call becomes a
`Call`. Both are inert, and `values` rebuilds the few that an agent needs.

A malformed pickle raises whatever error it runs into, which `refusals.reading` reports as damage.
"""

import pickletools
from dataclasses import dataclass, field
from typing import IO, Any

from evaluators.sb3.saved.refusals import MIB, Budget, Untrusted

MAX_PICKLE_BYTES = 256 * MIB
MAX_INSTRUCTIONS = 500_000

# The instructions are named as in pickletools. Any that is not listed in this module is refused.
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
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
    """An object that the pickle would make, with the state and items it would then be given.

    The file decides what ``args`` and ``state`` are.
    """

    callee: object
    args: Any
    state: Any = None
    items: dict[object, object] = field(default_factory=dict)
    elements: list[object] = field(default_factory=list)


class InertUnpickler:
    """Pickle's stack machine, without its power to import and to call.

    ``what`` names the file in an error. ``names`` collects all that would have been imported.
    """

    def __init__(self, what: str) -> None:
        self.names: set[Name] = set()
        self._what = what
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[object, object] = {}

    def describe(self, stream: IO[bytes]) -> object:
        """The next pickle in ``stream``, as plain containers, `Name` and `Call`."""
        budget = Budget(self._what, MAX_INSTRUCTIONS, "pickle instructions")
        for opcode, argument, _ in pickletools.genops(stream):
            budget.spend()
            self._run(opcode.name, argument)
        return self._stack.pop()

    def _run(self, instruction: str, argument: object) -> None:
        match instruction:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self._marks.append(len(self._stack))
            case "POP":
                self._pop(1)
            case "POP_MARK":
                self._pop_to_mark()
            case "MEMOIZE":
                self._memo[len(self._memo)] = self._stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self._stack[-1]
            case "APPEND":
                self._add_elements(self._pop(1))
            case "APPENDS" | "ADDITEMS":
                self._add_elements(self._pop_to_mark())
            case "SETITEM":
                self._add_items(self._pop(2))
            case "SETITEMS":
                self._add_items(self._pop_to_mark())
            case "BUILD":
                state = self._stack.pop()
                self._stack[-1].state = state  # which nothing but a Call accepts
            case _:
                self._stack.append(self._new_value(instruction, argument))

    def _new_value(self, instruction: str, argument: object) -> object:
        """What an instruction pushes on the stack."""
        if instruction in _LITERALS:
            return argument
        if instruction in _CONSTANTS:
            return _CONSTANTS[instruction]
        if instruction in _TUPLE_SIZES:
            return tuple(self._pop(_TUPLE_SIZES[instruction]))
        match instruction:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "EMPTY_SET":
                return Call(Name("builtins", "set"), [])
            case "FROZENSET":
                return Call(Name("builtins", "set"), self._pop_to_mark())
            case "GLOBAL":
                return self._name(*str(argument).split(" ", 1))
            case "STACK_GLOBAL":
                return self._name(*self._pop(2))
            case "REDUCE" | "NEWOBJ":
                callee, args = self._pop(2)
                return Call(callee, args)
            case "NEWOBJ_EX":
                callee, args, _keywords = self._pop(3)
                return Call(callee, args)
            case "BINPERSID":  # how torch refers to a tensor's storage
                return Call(Name("pickle", "persistent_load"), self._pop(1))
        raise Untrusted(self._what, f"the pickle instruction {instruction}")

    def _pop(self, count: int) -> list[object]:
        if count > len(self._stack):
            raise ValueError("the pickle's stack is empty")
        return self._pop_from(len(self._stack) - count)

    def _pop_to_mark(self) -> list[object]:
        return self._pop_from(self._marks.pop())

    def _pop_from(self, start: int) -> list[object]:
        values = self._stack[start:]
        del self._stack[start:]
        return values

    def _name(self, module: object, name: object) -> Name:
        if not (isinstance(module, str) and isinstance(name, str)):
            raise TypeError("a pickled name must be text")
        found = Name(module, name)
        self.names.add(found)
        return found

    def _add_elements(self, values: list[object]) -> None:
        target = self._stack[-1]
        elements = target if isinstance(target, list) else target.elements
        elements.extend(values)

    def _add_items(self, keys_and_values: list[object]) -> None:
        target = self._stack[-1]
        items = target if isinstance(target, dict) else target.items
        for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
            # Hashing a deeply nested tuple can take for ever, or crash the interpreter.
            if isinstance(key, tuple):
                key = Call(Name("builtins", "tuple"), key)
            items[key] = value
