"""Naming the episode in an exception, without changing the exception's type."""

#: The attribute that marks an exception as naming its episode already.
_MARK = "mcp_gym_episode"


def name_episode(error: BaseException, episode: object, step: int | None = None) -> None:
    """Add the episode, and the step if there is one, unless the error has them already."""
    if names_episode(error):
        return
    place = f"in {episode}" if step is None else f"at step {step} of {episode}"
    vars(error)[_MARK] = place
    shows_its_arguments = type(error).__str__ in (BaseException.__str__, AttributeError.__str__)
    if shows_its_arguments and not error.args:
        error.args = (place,)
    elif shows_its_arguments and len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} ({place})",)
    else:  # its arguments are data, such as the key of a KeyError
        add_note(error, place)


def names_episode(error: BaseException) -> bool:
    """Whether the error names its episode."""
    return _MARK in vars(error)


def add_note(error: BaseException, note: str) -> None:
    """As ``error.add_note``, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(note)
