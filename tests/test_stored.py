"""A file of each stored format, which every later release must open whole."""

import json

import pytest

from evaluators import Comparison, Report, RunsComparison, Sweep
from tests.support import ROOT

RECORDS = {
    "record-v2.json": Report,
    "weighted-v2.json": Report,
    "reduction-v2.json": Report,
    "comparison-v2.json": Comparison,
    "gate-v2.json": Comparison,
    "runs-v2.json": RunsComparison,
    "sweep-v2.json": Sweep,
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_stored_record_opens_whole_and_recomputes(name):
    path = ROOT / "tests/data" / name
    loaded = RECORDS[name].from_json(path)
    assert json.loads(loaded.to_json()) == json.loads(path.read_text())
    assert loaded.recomputed() == loaded
