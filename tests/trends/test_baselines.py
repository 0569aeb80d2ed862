import shutil
from dataclasses import replace

import pytest

from gate.config.site import load_valid_site
from gate.core.errors import InputError
from gate.core.records import Bisection, BuildSummary, VariantResult
from gate.store.home import load_accepted
from gate.trends.baselines import accept, accept_if_improved, current_baselines
from gate.trends.history import load_history
from tests.support.past import build, night, ratios, variant

HASH, DIGEST = "a" * 64, "sha256:" + "b" * 64
GAIN = variant("BF16", 1.05, "improved")


@pytest.fixture
def site(space):
    space.workload(variants={"BF16": {}, "FP8": {}})
    return load_valid_site(space.site())


def accepted(site):
    return load_accepted(site.root, "scripted", "local")


def test_a_slowdown_stays_red_until_it_is_accepted(space):
    space.workload()
    space.site(builds={"candidate": ["env:STEP_MS=1200"]})
    assert [space.run().status for _ in range(2)] == [1, 1]
    assert space.gate("baseline", "scripted", "--json").json[0]["label"] == "stock"
    assert space.gate("baseline", "accept", "last").status == 2
    assert space.gate("baseline", "accept", "last", "--reason", "a needed fix").status == 0
    after = space.run("--candidate", "env:STEP_MS=1201")
    assert (after.status, after.json["baseline"]["env"]) == (0, {"STEP_MS": "1200"})
    assert "a needed fix" in space.gate("baseline").stdout


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("host:5000/rocm/primus:v26.4", f"host:5000/rocm/primus@{DIGEST}"),
        (f"rocm/primus@{DIGEST}", f"rocm/primus@{DIGEST}"),
        ("/images/a.sif", f"/images/a.sif@{DIGEST}"),
    ],
)
def test_an_image_is_kept_by_its_digest(space, site, given, kept):
    candidate = BuildSummary("new", "new", (f"image:{given}",), given, DIGEST)
    accept(site, space.home, night(space.home, 0, candidate=candidate), "why")
    assert accepted(site).build == (f"image:{kept}",)


def test_a_library_is_kept_and_missed_when_it_is_gone(space, site):
    home = space.home
    result = night(home, 0, candidate=build(f"lib:sha256:{HASH}"))
    with pytest.raises(InputError, match="pruned"):
        accept(site, home, result, "why")
    assert accepted(site) is None
    own = home.folder(result.run).libraries / HASH / "lib"
    own.mkdir(parents=True)
    (own / "librccl.so").write_text("code")
    accept(site, home, result, "why")
    assert (home.pins / HASH).exists()
    assert current_baselines(site, home, "scripted", None)[0].exists is True
    shutil.rmtree(home.libraries)
    assert current_baselines(site, home, "scripted", None)[0].missing == (f"lib:sha256:{HASH}",)


@pytest.mark.parametrize(
    ("changes", "reason", "message"),
    [
        ({}, " ", "needs a reason"),
        ({"bisection": Bisection((), True)}, "why", "is a bisect"),
        ({"variants": (VariantResult("BF16", "error"),)}, "why", "measured no candidate"),
    ],
)
def test_what_cannot_be_accepted(space, site, changes, reason, message):
    with pytest.raises(InputError, match=message):
        accept(site, space.home, night(space.home, 0, **changes), reason)
    assert accepted(site) is None


def test_accepting_ends_the_alerts_against_the_old_baseline(space, site):
    results = [night(space.home, day, ratio) for day, ratio in enumerate(ratios(-0.02))]
    accept(site, space.home, results[-1], "why")
    found = load_history(space.home)
    assert (len(found.alerts), len(found.past_alerts)) == (0, 1)


def test_a_scheduled_gain_is_accepted_once(space, site):
    result = night(space.home, 0, variants=(GAIN, variant("FP8")))
    assert accept_if_improved(site, space.home, result).is_file()
    assert (accepted(site).by, accepted(site).reason) == (
        "schedule nightly",
        "Improved: BF16 +5.0%.",
    )
    assert accept_if_improved(site, space.home, result) is None
    later = replace(result, baseline=result.candidate, candidate=build("env:BUILD=9"))
    assert accept_if_improved(site, space.home, later)
    assert accepted(site).build == ("env:BUILD=9",)


@pytest.mark.parametrize(
    "changes",
    [
        {"schedule": None},
        {"same_build": True},
        {"baseline": build("env:SLOW=1")},
        {"variants": (GAIN,)},
        {"variants": (variant("BF16"), variant("FP8"))},
        *({"variants": (GAIN, variant("FP8", 0.9, v))} for v in ("regression", "inconclusive")),
    ],
)
def test_nothing_else_moves_the_baseline(space, site, changes):
    result = night(space.home, 0, **{"variants": (GAIN, variant("FP8")), **changes})
    assert accept_if_improved(site, space.home, result) is None
    assert accepted(site) is None


@pytest.mark.parametrize(
    ("warning", "is_accepted"),
    [
        ("HF_TOKEN is not set, and scripted may need it", True),
        ("attempt 1: node n2 failed", True),
        ("flaky: once, the baseline crashed (node n2)", True),
        ("the baseline's 9.0 tok/s/GPU is 50% below the published reference of 18", False),
        ("the baseline has 1 of 3 launches far from the usual speed (-15%)", False),
        ("the baseline is 15% slower than it usually is", False),
        ("the baseline hung after its last step", True),
        ("flaky: once, the candidate crashed (node n2)", False),
        ("the baseline's loss is far from the candidate's", False),
        ("the baseline exited with status 1, although it reached its end", True),
        ("NCCL_X is set, but the library does not contain that name", False),
        ("something that no release has said before", False),
    ],
)
@pytest.mark.parametrize("of_variant", [False, True])
def test_a_warning_that_may_bear_on_a_gain_keeps_it_back(
    space, site, warning, is_accepted, of_variant
):
    other = replace(variant("FP8"), warnings=(warning,) if of_variant else ())
    said = f"FP8: {warning}" if of_variant else warning
    result = night(space.home, 0, variants=(GAIN, other), warnings=(said,))
    gain = accept_if_improved(site, space.home, result)
    assert (accepted(site) is not None) == is_accepted
    assert is_accepted or gain.reasons == (warning,)
