"""Each measure against an independent value, its axioms, its spelling and its errors."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import xlogy

from evaluators import (
    OCE,
    CVaR,
    Entropic,
    EVaR,
    Exceedance,
    Expectile,
    Lipschitz,
    Mean,
    PhiEntropic,
    Shortfall,
    Spectral,
    Std,
    VaR,
    Variance,
    certify,
)
from evaluators.measures.base import SPELLINGS, parse

X = np.random.default_rng(0).gamma(2, size=200)
NORMAL = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
COHERENT = [Mean(), CVaR(0.8), EVaR(0.6), Expectile(0.8), Spectral.wang(0.5), Spectral.power(3)]
ONLY_CONVEX = [Entropic(0.5), OCE(np.expm1), Shortfall(np.exp, 2.0)]
CONVEX = [*COHERENT, *ONLY_CONVEX]
CHI_SQUARE = PhiEntropic(lambda q: (q - 1) ** 2, 0.09)


@pytest.mark.parametrize(
    ("costs", "level", "var", "cvar"),
    [
        (range(1, 101), 0.95, 95, 98),
        ([0] * 99 + [100], 0.95, 0, 20),
        (range(5), 0.75, 3, 3.8),
        ([1] * 7, 0.3, 1, 1),
        ([-1] * 100, 0.95, -1, -1),
        (range(1, 11), 0.95, 10, 10),
        (range(-100, 0), 0.95, -6, -3),
    ],
)
def test_var_and_cvar_by_hand(costs, level, var, cvar):
    for weights in (None, np.full(len(costs), 0.1)):
        assert VaR(level)(costs, weights) == var
        assert CVaR(level)(costs, weights) == pytest.approx(cvar)


def test_floating_point_never_moves_a_rank():
    for n in (6, 100, 1000):
        assert [VaR(k / n)(range(1, n + 1)) for k in range(1, n)] == list(range(1, n))


@pytest.mark.parametrize(
    ("measure", "values", "expected"),
    [
        (Variance(), X, X.var(ddof=1)),
        (Std(), X, X.std(ddof=1)),
        (Exceedance(2), X, np.mean(X > 2)),
        (Entropic(0.7), X, math.log(np.mean(np.exp(0.7 * X))) / 0.7),
        (Entropic(1e-12), X, X.mean()),
        (Entropic(1e4), X, X.max() - math.log(200) / 1e4),
        (Expectile(0.9), X, stats.expectile(X, 0.9)),
        (Shortfall(np.exp, 1), X, Entropic(1)(X)),
        (Shortfall(lambda x: max(x, 0), 0.25), [0, 1], 0.5),
        (Shortfall(lambda x: 1.0 * (x > 0), 0.25), [0, 1, 2, 3], 2),
        (OCE(np.expm1), X, Entropic(1)(X)),
        (OCE(lambda x: max(x, 0) / 0.1), X, CVaR(0.9)(X)),
        (Spectral(lambda u: 10.0 * (u > 0.9)), X, CVaR(0.9)(X)),
        (Spectral(lambda u: 1), X, X.mean()),
        (Spectral.power(2), X, np.maximum.outer(X, X).mean()),
        (Spectral.exponential(2), [0, 1], (1 - math.exp(-1)) / (1 - math.exp(-2))),
        (CHI_SQUARE, X, X.mean() + 0.3 * X.std()),
        (PhiEntropic(lambda q: xlogy(q, q), math.log(10)), X, EVaR(0.9)(X)),
        (PhiEntropic(lambda q: np.where(q <= 10, 0, np.inf), 0), X, CVaR(0.9)(X)),
        (PhiEntropic(lambda q: abs(q - 1) / 2, 0.1), [0, 1], 0.6),
        (EVaR(0.9), [0] * 8 + [1, 1], 1),
        (Lipschitz(lambda values, weights: values @ weights, 1), X, X.mean()),
    ],
    ids=lambda value: str(value)[:30],
)
def test_against_an_independent_value(measure, values, expected):
    assert measure(values) == pytest.approx(expected, rel=2e-7)


def test_closed_forms_for_a_normal_law():
    assert Spectral.wang(1)(NORMAL) == pytest.approx(1, abs=1e-3)
    assert EVaR(0.5)(NORMAL) == pytest.approx(math.sqrt(2 * math.log(2)), abs=1e-3)


def test_evar_solves_its_primal():
    # The largest mean of a coin within KL ln(1/0.6) of Bernoulli(0.2).
    q = optimize.brentq(lambda q: stats.entropy([q, 1 - q], [0.2, 0.8]) + math.log(0.6), 0.2, 1)
    assert EVaR(0.4)([0, 1], [0.8, 0.2]) == pytest.approx(q)


PAIRS = st.lists(st.tuples(st.floats(-5, 5), st.floats(-5, 5)), min_size=1, max_size=12).map(
    np.transpose
)


@pytest.mark.parametrize("measure", [*CONVEX, CHI_SQUARE, VaR(0.7)], ids=str)
@settings(max_examples=12)
@given(PAIRS, st.floats(-9, 9))
def test_axioms(measure, pair, shift):
    x, y = pair
    value = measure(x)
    assert measure(x + shift) == pytest.approx(value + shift, abs=1e-6)
    assert measure(np.maximum(x, y)) >= value - 1e-6
    first_twice = np.append(2.0, np.ones(len(x) - 1))
    assert measure(np.append(x, x[0])) == pytest.approx(measure(x, first_twice), abs=1e-6)
    if not isinstance(measure, VaR):
        assert measure((x + y) / 2) <= (value + measure(y)) / 2 + 1e-6
    if measure not in ONLY_CONVEX:
        assert measure(3 * x) == pytest.approx(3 * value, abs=1e-6)


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_round_trip(name):
    if name in ("mean", "variance", "std", "probability"):
        spelling = name
    elif name.startswith("spectral"):
        spelling = f"{name}:2"
    else:
        spelling = f"{name}:0.5"
    measure = parse(spelling)
    assert measure.key == spelling
    copy = pickle.loads(pickle.dumps(measure))
    assert copy == measure and hash(copy) == hash(measure)


def test_measures_of_different_kinds_differ():
    assert len({VaR(0.9), CVaR(0.9), EVaR(0.9), Variance(), Std(), Mean()}) == 6


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: CVaR(95), r"level must be in \(0, 1\), got 95"),
        (lambda: VaR("0.9"), "level must be a number"),
        (lambda: Entropic(0), "theta"),
        (lambda: Spectral(lambda u: 2 - 2 * u), "non-decreasing"),
        (lambda: Spectral(lambda u: u), "integrate to 1"),
        (lambda: OCE(np.tanh), "convex"),
        (lambda: Shortfall(np.negative, 0), "non-decreasing"),
        (lambda: Shortfall(np.exp, -1), "threshold"),
        (lambda: PhiEntropic(np.log, 1), "convex"),
        (lambda: PhiEntropic(np.square, 1), r"phi\(1\) must be 0"),
        (lambda: Mean()([]), "empty"),
        (lambda: Mean()([1, np.nan]), r"values\[1\] is nan"),
        (lambda: Mean()([1, 2], [1, -1]), "weights"),
        (lambda: parse("cvar:high"), "cannot read"),
        (lambda: certify([1], Variance(), method="band"), "'gaffke', 'truncation', 'bootstrap'"),
        (lambda: certify([1], CVaR), "a measure must be like"),
        (lambda: certify([2], total_range=(0, 1)), "episode 0 has a total cost of 2"),
        (lambda: certify([1], confidence=95), "confidence"),
        (lambda: certify([1], total_range=(2, 0)), "swap"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@settings(max_examples=150)
@given(
    st.sampled_from([*CONVEX, VaR(0.7), Variance(), Exceedance(0)]),
    st.lists(st.floats() | st.floats(-2, 2), max_size=6),
    st.none() | st.tuples(st.floats(max_value=0), st.floats(min_value=0)),
    st.sampled_from(["auto", "band", "dkw", "truncation", "reduction"]),
)
def test_any_totals_give_ordered_bounds_or_a_clear_error(measure, totals, total_range, method):
    try:
        report = certify(totals, measure, total_range=total_range, method=method)
    except ValueError as error:
        assert any(name in str(error) for name in ("total", "method"))
    else:
        assert report[measure].low <= report[measure].estimate <= report[measure].high
        assert "nan" not in str(report)


@pytest.mark.parametrize("parent", [Mean, CVaR, VaR, EVaR, Expectile, Variance])
def test_a_subclass_that_computes_something_else_does_not_get_its_parents_bounds(parent):
    class Doubled(parent):
        def of(self, law):
            return 2 * super().of(law)

    class Renamed(parent):
        pass

    with pytest.raises(ValueError, match="not proved for it; subclass Levelled"):
        certify(X, Doubled(), total_range=(0, 20))
    (renamed,) = certify(X, Renamed(), total_range=(0, 20))
    (original,) = certify(X, parent(), total_range=(0, 20))
    assert (renamed.low, renamed.high) == (original.low, original.high)


def test_a_spectrums_lipschitz_constant_ignores_its_value_at_one_point():
    assert Spectral(lambda u: 20.0 * ((u >= 0.95) & (u < 1))).lipschitz(1) == 20
