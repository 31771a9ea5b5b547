"""The values in ``KEY=VALUE`` options, which are Python or JSON literals."""

import ast
import difflib
import math
import re
from collections.abc import Sequence
from typing import Any

from evaluators.cli.arguments import named_texts, refuse_repeats

#: Words that mean a value, however they are capitalised. As text, each would be true.
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf}
#: Words that one env takes as text, and for which another needs a bool.
_AMBIGUOUS = {"yes", "no", "on", "off"}
_MISSPELT_FLAG = 0.75  # how like "true" or "false" a word must be, to be taken for a slip
_ANOTHER_ASSIGNMENT = re.compile(r"[,;\s]\s*\w+=")


class _NamesToConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        word = node.id.lower()
        if word in _CONSTANTS:
            return ast.Constant(_CONSTANTS[word])
        return node


def literal(text: str | None) -> Any:
    """The value of a Python or JSON literal, or else the text itself."""
    if text is None:
        return None
    try:
        tree = ast.parse(text.strip(), mode="eval")
        return ast.literal_eval(_NamesToConstants().visit(tree))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text


def assignments(option: str, form: str, texts: Sequence[str]) -> list[tuple[str, Any]]:
    """The key and the value of each ``KEY=VALUE``."""
    pairs = named_texts(option, form, texts)
    return [(name, _value(option, name, text)) for name, text in pairs]


def lists(option: str, texts: Sequence[str]) -> dict[str, list[Any]]:
    """The values of each ``KEY=VALUE,VALUE,...``, by its key."""
    pairs = assignments(option, "KEY=VALUE,..., such as wind_power=0,10,20", texts)
    refuse_repeats(option, [name for name, _ in pairs])
    values_by_key = {}
    for name, value in pairs:
        if isinstance(value, list | tuple):
            values_by_key[name] = list(value)
        elif isinstance(value, str):  # some are bare words, so together they are no literal
            parts = [part.strip() for part in value.split(",")]
            values_by_key[name] = [_value(option, name, part) for part in parts if part]
        else:
            values_by_key[name] = [value]
    return values_by_key


def _value(option: str, name: str, text: str) -> Any:
    """Unquoted text that may be a slip is refused, since an env would take any text for true."""
    value = literal(text)
    is_unquoted_text = value is text
    if not is_unquoted_text:
        return value
    quoted = f"put the text in quotes, as \"{name}='{text}'\""
    word = text.lower()
    if word in _AMBIGUOUS or any(_is_slip_for(flag, word) for flag in ("true", "false")):
        raise ValueError(
            f"{option} {name}={text} could be a flag or text; write true or false, or {quoted}"
        )
    if _ANOTHER_ASSIGNMENT.search(text):
        raise ValueError(
            f"{option} {name}={text} seems to hold several arguments; repeat {option} for each, or "
            f"{quoted}"
        )
    return text


def _is_slip_for(flag: str, word: str) -> bool:
    is_as_long = abs(len(word) - len(flag)) <= 1
    return is_as_long and difflib.SequenceMatcher(None, word, flag).ratio() >= _MISSPELT_FLAG
