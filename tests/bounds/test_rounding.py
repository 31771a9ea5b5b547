"""No bound is rounded inward. A constant cost shows it, since the truth is then at the bound."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluators import CVaR, Exceedance, Mean, PhiEntropic, VaR, certify, pac_bayes_cvar
from evaluators.bounds import paired
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.rounding import difference_down, difference_up
from evaluators.inference.certificates import Certificate
from evaluators.inference.differences import Contrast, difference
from evaluators.inference.request import Request
from evaluators.measures.law import Law

NUMBERS = st.floats(-1e100, 1e100)
#: 1 − TINY and 1 + TINY both round to 1.
TINY = 2.0**-60
#: a + (b − a) is less than b.
AWKWARD_RANGE = (-1.0, TINY)


def constant(value, a, b, rounding=0.0):
    totals = np.full(20, value)
    return Evidence(totals, totals, totals, a, b, rounding=rounding)


@given(NUMBERS, NUMBERS)
def test_a_difference_lies_between_neighbouring_floats_unless_it_is_exact(first, second):
    low, high = difference_down(first, second), difference_up(first, second)
    exact = Fraction(first) - Fraction(second)
    assert low == exact == high or (low < exact < high and high == np.nextafter(low, np.inf))


def test_an_infinite_difference_stays_infinite():
    assert difference_up(np.inf, 1.0) == difference_up(1.0, -np.inf) == np.inf
    assert difference_down(-np.inf, 1.0) == -np.inf


@pytest.mark.parametrize("is_paired", [True, False])
@pytest.mark.parametrize("measure", [Mean(), CVaR(0.5)], ids=str)
def test_a_contrast_holds_a_difference_that_no_float_equals(measure, is_paired):
    evidence = {"x": constant(1.0, 0.0, 1.0), "y": constant(-TINY, -TINY, -TINY)}
    contrast = Contrast(Request((measure,)), measure, evidence, 0.05, is_paired)
    assert 1 < contrast.bound("x", "y", upper=True) < 1 + 1e-12
    assert -1 > contrast.bound("y", "x", upper=False) > -1 - 1e-12


def test_so_does_the_difference_of_two_certificates():
    values = {"x": 1.0, "y": -TINY}
    own = {name: Certificate(Mean(), v, v, v, "gaffke", 0.01) for name, v in values.items()}
    assert difference(None, own, "x", "y", wanted=False).high > 1
    assert difference(None, own, "y", "x", wanted=False).low < -1


@pytest.mark.parametrize("rounding", [TINY, 0.125])
def test_a_paired_bound_allows_for_the_rounding_of_both_policies_totals(rounding):
    x, y = constant(1.0, 0.0, 1.0, rounding), constant(0.0, 0.0, 1.0, rounding)
    assert paired.mean(x, y, 0.05) >= 1 + 2 * Fraction(rounding)
    assert paired.cvar(x, y, 0.5, 0.05) >= 1 + 2 * Fraction(rounding)


def test_a_scaled_bound_that_rules_nothing_out_is_the_top_of_the_range():
    totals = [-0.5, -0.25]
    reduced = certify(totals, CVaR(0.1), total_range=AWKWARD_RANGE, method="reduction")
    assert reduced[CVaR(0.1)].high == TINY
    assert pac_bayes_cvar([totals], level=0.5, total_range=AWKWARD_RANGE).high == TINY


def test_a_pac_bayes_bound_is_shifted_outward():
    # Floats near 2⁵² are whole numbers, so rounding to the nearest would be plain to see.
    losses = np.arange(1000)[None] % 3
    for level in (0.1, 0.3):
        unshifted = pac_bayes_cvar(losses, level=level, total_range=(0, 4), side="both")
        shifted = pac_bayes_cvar(
            2**52 + losses, level=level, total_range=(2**52, 2**52 + 4), side="both"
        )
        assert shifted.low - 2**52 == np.floor(unshifted.low)
        assert shifted.high - 2**52 == np.ceil(unshifted.high)


@pytest.mark.parametrize("measure", [Mean(), VaR(0.5), CVaR(0.5)], ids=str)
def test_a_certificate_in_units_of_cost_allows_for_the_rounding_of_the_totals(measure):
    exact, rounded = (
        Request((measure,)).certificate(measure, constant(0.5, 0.0, 1.0, rounding), 0.05)
        for rounding in (0.0, 0.125)
    )
    assert (rounded.low, rounded.high) == (exact.low - 0.125, exact.high + 0.125)


@pytest.mark.parametrize("total", [0.45, 0.55])
def test_a_total_within_rounding_of_a_threshold_may_be_on_either_side(total):
    measure = Exceedance(0.5)
    found = Request((measure,)).certificate(measure, constant(total, 0.0, 1.0, 0.125), 0.05)
    assert (found.low, found.high) == (0, 1)


def test_the_edges_of_phi_entropic_risk_bracket_a_kink_between_its_knots():
    # The worst law within no divergence multiplies the chance of a 1 by π.
    measure = PhiEntropic(lambda q: np.maximum(q - np.pi, 0), radius=0)
    law = Law.of([0, 1], [0.9, 0.1])
    low, high = measure.edge(law, upper=False), measure.edge(law, upper=True)
    assert low <= 0.1 * np.pi <= high < low + 1e-3
