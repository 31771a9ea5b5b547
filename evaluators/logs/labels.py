"""Finding the checkpoint, run or other label that the user asked for among those of a log."""

from collections.abc import Sequence

_MOST_LISTED = 6
_LONGEST_LISTED = 40  # characters

CHECKPOINT_CHOSEN = (
    "Checkpoint {} was chosen without looking at the logged results (taken on trust)."
)


def matching(wanted: str, labels: Sequence[str]) -> list[int]:
    """The positions of the labels that are spelled as ``wanted``, or else are the same number."""
    if wanted in labels:
        return [index for index, label in enumerate(labels) if label == wanted]
    try:
        return [index for index, label in enumerate(labels) if float(label) == float(wanted)]
    except ValueError:  # not numbers, but a flag may be written True or true
        return [index for index, label in enumerate(labels) if label.lower() == wanted.lower()]


def listed(labels: Sequence[str]) -> str:
    """The labels on one short line, for an error."""
    if len(labels) > _MOST_LISTED:
        labels = [*labels[:3], "...", *labels[-2:]]
    return ", ".join(" ".join(label[:_LONGEST_LISTED].split()) for label in labels)


def find_checkpoint(wanted: str | None, labels: Sequence[str], *, last: int, source: str) -> int:
    """The position in ``labels`` of the user's ``checkpoint=``.

    ``last`` is the position of the checkpoint that was written last.
    """
    if wanted is None and len(labels) > 1:
        raise ValueError(
            f"{source} holds {len(labels):,} checkpoints ({listed(labels)}), which are "
            "different policies and cannot be pooled; choose one with checkpoint= "
            "(--checkpoint), or pass 'last'"
        )
    if wanted is None:
        return last
    found = matching(wanted, labels)
    if wanted == "last" and not found:
        return last
    if len(found) != 1:
        raise ValueError(
            f"checkpoint={wanted} (--checkpoint) matches {len(found)} of the checkpoints in "
            f"{source} ({listed(labels)}); name exactly one"
        )
    return found[0]
