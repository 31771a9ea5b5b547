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
