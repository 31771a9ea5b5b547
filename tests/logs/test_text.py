"""Text files as people save them: the clean file's result, or a message naming the cause."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluators.logs import read_log

CLEAN = "episode,step,cost,terminated\n0,0,1.5,False\n0,1,2.25,True\n1,0,-4.0,True\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SEEDED = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS.replace("\n", "\n;;;\n"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.upper(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", "\n  \n,,,\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("e\n", 'e,"two\nlines"\n').replace("d\n", "d,note\n"),
        CLEAN.replace("\n", ',5" pipe\n', 1).replace("e\n", "e,\n").replace("pipe,", "pipe"),
        CLEAN.replace("1.5", '"1,5"').replace("2.25", '"2,25"').replace("4.0", "4"),
        CLEAN.replace("False", "0.0").replace("True", "1.0"),
        CLEAN.replace("-", "\u2212"),
        CLEAN.replace("episode,step,cost", "Episode ID, Time Step ,Cost [EUR]"),
        "Costs, by step\nseed,3\n\n" + CLEAN,
        "# " + CLEAN,
        CLEAN.replace("cost", '"cost\n(EUR)"'),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        SEMICOLONS.replace("cost", "cost (€)").encode("cp1252"),
    ],
)
def test_other_ways_to_save_a_step_table(saved, text):
    sample = read_log(saved(text))
    assert sample.low.tolist() == sample.high.tolist() == [3.75, -4]


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n2\n",
        "cost;note\n1,500;0,5\n2;0\n",
        "\ufeff1.5\r\n2\r\n\r\n",
        "# from the lab\n1.5\n2\n",
        "1,5\n2\n",
        "total\n1,5\n2,0\n",
        'Report\n""\ncost\n1.5\n2\n',
        "Costs\ncost\n1.5\n2\n",
        "cost\r\r\n1.5\r\r\n2\r\r\n",
        ",0\n0,1.5\n1,2\n",
        ",cost\n0,1.5\n1,2\n",
    ],
)
def test_other_ways_to_save_totals(saved, text):
    assert read_log(saved(text), cost="cost").totals.tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1,234", "2,5"], None, [1.234, 2.5]),
        (["1.234", "0.125"], None, [1.234, 0.125]),
        (["1,234", "1,234.5"], None, [1234, 1234.5]),
        (["1.234", "1.234.567"], None, [1234, 1234567]),
        (["1 234,5", "1,5E-1"], None, [1234.5, 0.15]),
        (["1,234"], ",", [1.234]),
        (["1,234"], ".", [1234]),
        (["1.234"], ",", [1234]),
    ],
)
def test_one_decimal_mark_holds_for_a_column(saved, cells, decimal, expected):
    text = "episode;cost\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells))
    assert read_log(saved(text), decimal=decimal).totals.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cost\n7\n1,234\n", "row 3: cost '1,234' is ambiguous"),
        ("cost\n2.5\n1,234\n", "row 3: cost '1,234' is ambiguous"),
        ("episode;cost\n0;1.234\n", "row 2: cost '1.234' is ambiguous"),
        ("cost\n2.5\n1,5\n", "row 3: .* does not fit the decimal mark"),
        ("0,5\n1,7\n", "row 1: .* several columns with no header"),
        ("0\n1.5\n2.0\n", "row 1: '0' may be a cost"),
        ("episode,cost\n0,1,5\n", "row 2: .* has 3 cells"),
        ("episode,cost\n0,1\n \n1\n", "row 4: .* has 1 cells"),
        ("Title\n\nepisode,cost\n0,1\n\n \n,\n1,\n", "row 8: cost is empty"),
        ("cost,note\n1,a\n,b\n", "row 3: cost is empty"),
        ("episode;cost\n0;1\n1;\n", "row 3: cost is empty"),
        ("cost\n1\n\n2\n", "row 3 is empty"),
        ("cost\n\n2\n", "row 2 is empty"),
        ("1\n\n2\n", "row 2 is empty"),
        ('cost\n1\n""\n', "row 3: cost is empty"),
        ('""\n1\n', "row 1: the value is empty"),
        ("cost\n1\nNaN\n", "row 3: cost is empty or NaN"),
        ("cost\n#VALUE!\n1\n", "row 2: cost '#VALUE!' is not a number"),
        ("#N/A\n1\n", "row 1: the value '#N/A' is not a number"),
        ("cost\n1\ncost\n2\n", "row 3: cost 'cost' repeats the header"),
        ("1\ncost\n2\n", "row 1: numbers come before the header"),
        ('cost,note\n1,"open\n2,b\n', "row 2: a quote is not closed"),
        ('cost,note\n1,"open\n2,"open\n3,c\n', "row 2: a quote is not closed"),
        ("-\n1\n2\n", "none of them clearly a cost"),
        ("cost\n", "no episodes"),
        ("cost\n\n", "no episodes"),
        ("", "no table"),
        ("cost\n1\n".encode("utf-16-le"), "not text in UTF-8"),
        ("1 200\n2 300\n", "row 1: .* several with spaces between them"),
        ("episode cost\n1 200\n2 300\n", "row 2: .* several with spaces between them"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_log(saved(text), cost="cost")


@pytest.mark.parametrize(
    ("early", "late", "message"),
    [("7", "1.234", "is ambiguous"), ("2,5", "1.5", "decimal mark"), ("2.5", "1,234", "ambiguous")],
)
def test_a_doubtful_cell_is_found_however_late(saved, early, late, message):
    with pytest.raises(ValueError, match=message):
        read_log(saved("cost;note\n" + f"{early};\n" * 2000 + f"{late};\n"))


@SEEDED
@given(
    costs=st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=5),
    style=st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]),
    title=st.sampled_from(["", "\ufeff", "Run 3\n\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_saved_costs_come_back_exactly(tmp_path_factory, costs, style, title, ending):
    rows = [f"{i}{style[0]}{str(cost).replace('.', style[1])}" for i, cost in enumerate(costs)]
    path = tmp_path_factory.getbasetemp() / "exact.csv"
    path.write_bytes((title + ending.join([f"episode{style[0]}cost", *rows])).encode())
    assert read_log(path, decimal=style[1]).totals.tolist() == costs
    try:
        assert read_log(path).totals.tolist() == costs
    except ValueError as error:
        assert "ambiguous" in str(error)


@SEEDED
@given(
    at=st.integers(0, len(CLEAN)),
    cut=st.integers(0, 6),
    typed=st.text('01.,;"\n\r\t -e#x\0é', max_size=4),
)
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path_factory, at, cut, typed):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes((CLEAN[:at] + typed + CLEAN[at + cut :]).encode())
    try:
        read_log(path)
    except ValueError as error:
        assert str(path) in str(error)
        assert "\n" not in str(error)
