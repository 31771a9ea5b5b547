import pytest


@pytest.fixture
def saved(tmp_path):
    """Write text to a file byte for byte, and return its path."""

    def save(text, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save
