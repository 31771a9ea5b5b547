"""The values in ``KEY=VALUE`` options."""

import ast
from collections.abc import Sequence
from typing import Any

#: Words that mean a value, however they are capitalised. As text, each would be true.
_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}
_YES_OR_NO = {"yes", "no", "on", "off"}


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS[node.id.lower()]) if node.id.lower() in _WORDS else node


def literal(text: str | None) -> Any:
    """A Python or JSON literal, or else the text itself."""
    try:
        return text and ast.literal_eval(_Words().visit(ast.parse(text.strip(), mode="eval")))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text


def assignments(option: str, form: str, texts: Sequence[str]) -> list[tuple[str, Any]]:
    pairs = []
    for text in texts:
        name, sign, value = (part.strip() for part in text.partition("="))
        if not (name and sign):
            raise ValueError(f"{option} takes {form}, got {text!r}")
        if value.lower() in _YES_OR_NO:
            raise ValueError(
                f"{option} {text} could be a flag or text; write true or false, or put the text in "
                f"quotes, as \"{name}='{value}'\""
            )
        pairs.append((name, literal(value)))
    return pairs


def lists(option: str, texts: Sequence[str]) -> dict[str, list[Any]]:
    """The values in ``KEY=VALUE,VALUE`` options."""
    found: dict[str, list[Any]] = {}
    for name, value in assignments(option, "KEY=VALUE,..., such as wind_power=0,10,20", texts):
        if name in found:
            raise ValueError(f"{option} names {name} twice; give all its values in one")
        if isinstance(value, str):  # some are bare words, so they are not one literal
            parts = [f"{name}={part}" for part in value.split(",") if part.strip()]
            value = [item for _, item in assignments(option, "", parts)]
        found[name] = list(value) if isinstance(value, list | tuple) else [value]
    return found
