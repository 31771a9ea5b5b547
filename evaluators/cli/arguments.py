"""A command's arguments, as click gives them."""

from collections.abc import Sequence
from typing import Any

#: The value of each argument and option, by its name in Python. One that was left out is None,
#: or empty if it repeats.
Arguments = dict[str, Any]


def given(arguments: Arguments, *names: str) -> Arguments:
    """Those of ``names`` that have a value, so that the library's defaults apply to the rest."""
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def sampling(arguments: Arguments) -> Arguments:
    """The ``seed`` and ``deterministic`` that every study takes."""
    return {"seed": arguments["seed"], "deterministic": not arguments["stochastic"]}


def named_texts(option: str, form: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    """Split each ``NAME=TEXT`` at its first sign. ``form`` shows the user what was expected."""
    pairs = []
    for text in texts:
        name, sign, value = text.partition("=")
        if not (name.strip() and sign):
            raise ValueError(f"{option} takes {form}, got {text!r}")
        pairs.append((name.strip(), value.strip()))
    return pairs


def refuse_repeats(option: str, names: Sequence[str]) -> None:
    """Refuse a name that is given twice, since one of its values would be lost."""
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{option} names {name!r} twice; give it once")
