"""The largest logs that are read. Each is held in memory whole."""

from mcp_gym.checks import MAX_EPISODES

MAX_ROWS = MAX_EPISODES
MAX_TEXT_BYTES = 8 * 2**30
#: Lower than for plain text, since a small compressed file can unpack to any size.
MAX_UNPACKED_BYTES = 2**30
#: Lower still, since each cell of a workbook becomes a Python object.
MAX_WORKBOOK_BYTES = 256 * 2**20


def check_size(source: str, size: int, most: int, unit: str) -> None:
    if size > most:
        raise ValueError(
            f"{source} has more than the limit of {most:,} {unit}; sum it into one total per "
            "episode, or keep only its first episodes"
        )
