import pytest
from scipy import stats

from gate.verdict import student_mixture
from gate.verdict.stalls import binomial_tail
from gate.verdict.student_mixture import estimate, student_cdf


@pytest.mark.parametrize("dof", [1, 2, 3, 4, 7, 12, 101])
def test_student_cdf_matches_scipy(dof):
    points = [-40, -2.5, -0.1, 0, 1, 6]
    assert [student_cdf(t, dof) for t in points] == pytest.approx(stats.t.cdf(points, dof))


@pytest.mark.parametrize(("k", "n", "p"), [(0, 0, 0.2), (3, 4, 0.3), (900, 2000, 0.44)])
def test_binomial_tail_matches_scipy(k, n, p):
    assert binomial_tail(k, n, p) == pytest.approx(stats.binom.sf(k - 1, n, p))


def test_with_no_slow_launches_and_no_prior_it_is_students_interval(monkeypatch):
    monkeypatch.setattr(student_mixture, "SLOW_CHANCE", 1e-30)
    monkeypatch.setattr(student_mixture, "UNKNOWN_NOISE", 1e-9)
    baseline, candidate = [0.0, 0.01, -0.012], [-0.03, -0.045, -0.02, -0.033]
    gain = estimate(baseline, candidate, None, 0.0)
    test = stats.ttest_ind(candidate, baseline)
    centre, dof = sum(candidate) / 4 - sum(baseline) / 3, test.df + student_mixture.UNKNOWN_DOF
    scale = centre / test.statistic * (test.df / dof) ** 0.5
    expected = stats.t.interval(0.9, dof, centre, scale)
    assert (gain.quantile(0.05), gain.quantile(0.95)) == pytest.approx(expected, abs=1e-6)


def test_a_slow_launch_is_set_aside():
    gain = estimate([0, 0, 0], [-0.01, -0.01, -0.3], 0.008, 0.001)
    assert gain.quantile(0.5) == pytest.approx(-0.01, abs=0.001)
