"""Which rows make an episode. Unless a test says otherwise, the costs are 1, 2, 4 and 8."""

import pandas as pd
import pytest

from evaluators import Cost, Return, read_log

COSTS = [1, 2, 4, 8]


def log(**columns):
    return pd.DataFrame({**columns, "cost": COSTS})


def totals(source, **options):
    return read_log(source, **options).totals.tolist()


def assumed(source, **options):
    return " ".join(read_log(source, **options).assumptions)


@pytest.mark.parametrize(
    "extra", [{}, {"length": 200}, {"truncated": False}, {"length": 200, "done": [0, 0, 1, 1]}]
)
def test_repeated_ids_are_added_only_when_asked(extra):
    table = log(episode=[0, 1, 0, 1], **extra)
    with pytest.raises(ValueError, match=r"row 2 .* appears again.* rows='steps'"):
        read_log(table)
    assert totals(table, rows="steps") == [1 + 4, 2 + 8]
    assert totals(table, rows="episodes") == COSTS


@pytest.mark.parametrize("mark", [{"step": [0, 0, 1, 1]}, {"done": [0, 0, 1, 1]}])
def test_a_table_can_say_that_its_rows_are_steps(mark):
    assert totals(log(episode=[0, 1, 0, 1], **mark)) == [1 + 4, 2 + 8]


@pytest.mark.parametrize("name", ["total_cost", "cumulative_cost", "running_damage"])
def test_steps_that_are_named_like_totals_are_added_up_only_when_asked(name):
    table = log(episode=[0, 1, 0, 1], step=[0, 0, 1, 1]).rename(columns={"cost": name})
    with pytest.raises(ValueError, match=f"cost='last:{name}'.* cost='sum:{name}'"):
        read_log(table, cost=name, rows="steps")
    assert totals(table, cost=f"sum:{name}") == [1 + 4, 2 + 8]
    assert totals(table, cost=f"last:{name}") == [4, 8]
    assert totals(table.head(2), cost=name, rows="steps") == [1, 2]  # one step has one reading
    assert "total so far" in assumed(table, cost=f"last:{name}")


@pytest.mark.parametrize(
    "columns",
    [
        {"episode": range(4), "timestep": [200, 400, 600, 800]},
        {"episode": range(4), "total_timesteps": [200, 400, 600, 800]},
        {"episode": range(4), "step": [1, 1, 2, 1]},
        {"Step": range(4)},
        {"terminated": [True, False, True, False]},
    ],
)
def test_the_user_can_say_that_rows_are_episodes(columns):
    with pytest.raises(ValueError, match="rows='episodes'"):
        read_log(log(**columns))
    assert read_log(log(**columns), rows="episodes").high.tolist() == COSTS


@pytest.mark.parametrize("name", ["epsilon", "train/learning_rate", "Critic Loss"])
def test_a_log_of_training_is_refused(name):
    table = log(episode=range(4), **{name: [0.9, 0.8, 0.7, 0.6]})
    with pytest.raises(ValueError, match=f"{name!r} changes .* fixed_policy=True"):
        read_log(table)
    assert f"though {name!r} did" in assumed(table, fixed_policy=True)
    assert totals(table, pool=name) == totals(table.assign(**{name: 0.1})) == COSTS


def test_a_row_that_is_flagged_as_unfinished_stays_so():
    table = log(terminated=[1, 0, 0, 1], truncated=[0, 1, 0, 0])
    sample = read_log(table, rows="episodes", total_range=(0, 9))
    assert (sample.low.tolist(), sample.high.tolist()) == ([1, 2, 0, 8], [1, 2, 9, 8])
    ends = read_log(table, rows="episodes", cost="termination")
    assert (ends.low.tolist(), ends.high.tolist()) == ([1, 0, 0, 1], [1, 0, 1, 1])


def test_steps_need_ids():
    with pytest.raises(ValueError, match="needs a column of episode ids"):
        read_log(log(), rows="steps")


@pytest.mark.parametrize("ids", [{}, {"episode": [0, 1, 0, 1]}, {"episode": range(4)}])
@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("agent", "a", "b"),
        ("Run ID", 7, 3),
        ("seed", 0, 1),
        ("env", "Hopper", "Ant"),
        ("who", "PPO", "DQN"),
    ],
)
def test_policies_and_runs_are_selected_or_pooled(ids, name, first, second):
    table = log(**{name: [first, first, second, second]}, **ids)
    with pytest.raises(ValueError, match=f"row 2 .*{name} changes.*select=.*pool="):
        read_log(table)
    assert totals(table, select={name: second}) == [4, 8]
    assert totals(table, pool=name) == COSTS
    assert f"2 values of {name!r} were pooled" in assumed(table, pool=name)


def test_selecting_from_one_column_leaves_the_others_to_settle():
    table = log(algo=["a", "a", "b", "b"], seed=[0, 1, 0, 1])
    with pytest.raises(ValueError, match=r"row 3 .*seed changes"):
        read_log(table, select={"algo": "b"})
    assert totals(table, select={"algo": "b", "seed": 1}) == [8]
    assert totals(table, pool=["algo", "seed"]) == COSTS
    with pytest.raises(ValueError, match=r"has only \(a, b\)"):
        read_log(table, select={"algo": "c"})
    with pytest.raises(ValueError, match="names no column"):
        read_log(table, pool="run")


def test_pooled_runs_keep_their_steps_apart():
    table = log(worker=[0, 1, 0, 1], episode=0, step=[0, 0, 1, 1])
    with pytest.raises(ValueError, match="worker changes"):
        read_log(table)
    assert totals(table, pool="worker") == [1 + 4, 2 + 8]


@pytest.mark.parametrize(
    "column",
    [
        {"algorithm": "ppo"},
        {"worker": [0, 1, 0, 1]},
        {"seed": [5, 6, 7, 8]},
        {"outcome": ["crash", "goal", "max_steps", "goal"]},
        {"difficulty": ["min", "max", "min", "max"]},
    ],
)
def test_columns_that_divide_no_policies_are_harmless(column):
    assert totals(log(episode=range(4), **column)) == COSTS


def test_a_seed_for_each_episode_may_not_be_of_training():
    with pytest.raises(ValueError, match="train_seed changes"):
        read_log(log(episode=range(4), train_seed=[5, 6, 7, 8]))


def test_versions_that_are_equal_as_numbers_stay_apart(saved):
    assert totals(saved("version,cost\n1.1,1\n1.10,2\n"), select={"version": "1.10"}) == [2]


def test_the_last_checkpoint_must_be_one_block():
    with pytest.raises(ValueError, match=r"row 3 .* comes back after other checkpoints"):
        read_log(log(checkpoint=[1, 2, 2, 1]), checkpoint="last")


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("episode,cost\n0,1\n1,2\nAvg,1.5\n", 4),
        ("episode,cost\nTotal,3\n0,1\n1,2\n", 2),
        ("episode,cost\n0,1\n1,2\n合計,3\n", 4),
        ("episode,cost\na,1\nb,2\nMean of 2,1.5\nStd,0.5\n", 4),
        (",cost\n0,1\n1,2\nmean,1.5\n", 4),
        ("cost,note\n1,\n2,\n3,subtotal\n4,\n5,\n9,subtotal\n", 4),
        ("cost,note\n1,\n2,\n2,Max\n", 4),
        ("episode,cost,done,note\n0,1,0,\n0,2,0,\n0,3,1,total\n", 4),
        ("cost\n1\n2\n4\n8\n15\n", 6),
        ("cost\n1\n2\n4\n8\n3.75\n2.68\n", 6),
        ("cost\n15\n1\n2\n4\n8\n", 2),
    ],
)
def test_a_summary_row_is_never_an_episode(saved, text, row):
    with pytest.raises(ValueError, match=f"row {row}: .* looks like a summary"):
        read_log(saved(text))


def test_a_summary_in_the_index_of_a_frame():
    table = log()
    table.loc["mean"] = 3
    with pytest.raises(ValueError, match="'mean' looks like a summary"):
        read_log(table, rows="episodes")


def test_an_episode_may_happen_to_equal_the_mean(saved):
    assert totals(saved("cost\n1\n2\n4\n5\n3\n"), rows="episodes") == [1, 2, 4, 5, 3]
    assert totals(saved("cost\n" + "0\n" * 6)) == [0] * 6


@pytest.mark.parametrize("table", ["episode,cost\n0,1\n1,2\n", ",cost\n0,1\n1,2\n"])
def test_joined_logs_are_named_as_such(saved, table):
    with pytest.raises(ValueError, match=r"row 4: .* repeats the header"):
        read_log(saved(table * 2))


@pytest.mark.parametrize("ids", [[0, 1, 4, 6], [6.0, 4.0, 1.0, 0.0], ["e0", "e1", "e4", "e6"]])
def test_gaps_in_the_ids_are_reported(ids):
    assert "gaps: 3 missing, the first after 1" in assumed(log(episode=ids))  # 2, 3 and 5


@pytest.mark.parametrize("ids", [[4, 2, 3, 1], ["a7", "b1", "c9", "d4"]])
def test_ids_with_no_gaps(ids):
    assert "gaps" not in assumed(log(episode=ids))


def test_one_run_does_not_fill_the_gap_of_another():
    table = log(run=[0, 0, 1, 1], episode=[0, 1, 0, 2])
    assert "gaps: 1 missing, the first after 0" in assumed(table, pool="run")


def test_the_columns_of_one_table_give_aligned_samples():
    table = log(episode=["b", "a", "a", "b"], step=[0, 0, 1, 1], reward=[10, 20, 40, 80])
    samples = read_log(table, signals={"cost": Cost(), "return": Return()})
    assert samples["cost"].totals.tolist() == [1 + 8, 2 + 4]
    assert samples["return"].totals.tolist() == [-10 - 80, -20 - 40]
