"""Broken builds that must never pass, and the healthy oddities that they resemble."""

import random
from itertools import permutations

import pytest

from gate.core.enums import CauseKind, Side
from gate.core.records import Launch, Point
from gate.verdict.launch_check import judge_launch
from gate.verdict.shortfalls import hold_against_baseline
from gate.verdict.statistics import compare
from tests.logs.samples import (
    EXIT_1,
    OOM,
    TIME_LIMIT,
    TRACEBACK,
    maxtext,
    megatron,
    read,
    summary,
    table,
    torchtitan,
    training,
)

SEGFAULT = "Segmentation fault (core dumped)\n"
TORCHRUN = "E0822 10:00:00.1 7 api.py:874] failed (exitcode: 1) local_rank: 0 (pid: 9)\n"
ELASTIC = "[default] Worker group FAILED. 2/3 attempts left; will restart worker group\n"
IGNORED = "Exception ignored in: <function Loader.__del__ at 0x7f>\n" + TRACEBACK
# Each side prints its own file on the last node, and any file for the first node there.
REPLAY = """
if ((NODE_RANK)); then cat "$STATE/$SIDE"; else cat "$STATE/$SIDE-first" 2>/dev/null; fi
exit "${STATUS:-0}"
"""


def steps(first=1, last=12):
    return training(*range(first, last + 1), total=12)


def timed(seconds):
    lines = (megatron(n, len(seconds), f"{1000 * s:.1f}") for n, s in enumerate(seconds, 1))
    return "".join(lines)


def untotalled(count, every=1):
    return "".join(map(maxtext, range(every - 1, count, every)))


def sweep(*sizes_and_microseconds):
    def row(size, time):
        result = f"{time:.2f} {size / time / 1e3:.2f} {1.875 * size / time / 1e3:.2f} 0"
        return f" {size} {size // 4} float sum  -1 {result} {result}\n"

    return table(*(row(*each) for each in sizes_and_microseconds))


WHOLE, SMALL, LARGE = steps(), (8, 30), (1 << 30, 5592.4)


@pytest.fixture
def run(space):
    def ran(old, new, log_format="megatron", *options, first_node="", **keys):
        for name, text in (("old", old), ("new", new), ("new-first", first_node)):
            (space.state / name).write_text(text)
        space.write("workloads/replay.sh", REPLAY)
        command, env = ["bash", "replay.sh"], {"SIDE": "old"}
        space.workload(command=command, log_format=log_format, steps=None, env=env, **keys)
        return space.run("--candidate=env:SIDE=new", *options).json

    return ran


@pytest.fixture
def compared(space):
    def judged(old, new):
        options = [
            f"--{side}={space.write(f'{side}-{number}.log', text)}"
            for side, texts in (("baseline", old), ("candidate", new))
            for number, text in enumerate(texts)
        ]
        return space.gate("compare", *options, "--noise=0.005", "--json")

    return judged


def skipping(skipped, total=12):
    def line(n):
        odd = {"loss": None, "skip": 1, "norm": "inf"} if n in skipped else {}
        return megatron(n, total, scale=4096.0, **odd)

    return "".join(map(line, range(1, total + 1)))


def titan(since=13, old="", new=""):
    return "".join(torchtitan(n).replace(old, new if n >= since else old) for n in range(1, 13))


BROKEN = {
    "masked segfault at exit": (WHOLE, WHOLE + SEGFAULT, "megatron", "crash"),
    "masked exception at exit": (WHOLE, WHOLE + TRACEBACK, "megatron", "crash"),
    "launcher's status": (WHOLE, WHOLE + EXIT_1, "megatron", "crash"),
    "restart": (WHOLE, steps(1, 5) + OOM + WHOLE, "megatron", "out_of_memory"),
    "silent restart": (WHOLE, steps(1, 5) + WHOLE, "megatron", "crash"),
    "checkpoint": (WHOLE, steps(1, 5) + TRACEBACK + steps(5), "megatron", "crash"),
    "next step": (WHOLE, steps(1, 5) + TORCHRUN + steps(6), "megatron", "crash"),
    "retry loop": (WHOLE, steps(1, 5) + TRACEBACK + "restarting\n" + steps(6), "megatron", "crash"),
    "dash's word": (WHOLE, steps(1, 5) + "Killed\n" + steps(5), "megatron", "crash"),
    "before step 1": (WHOLE, OOM + ELASTIC + WHOLE, "megatron", "out_of_memory"),
    "smaller total": (WHOLE, training(*range(1, 9), total=8), "megatron", "stopped_early"),
    "fewer steps": (untotalled(12), untotalled(11), "maxtext", "stopped_early"),
    "every other step": (untotalled(12), untotalled(12, 2), "maxtext", "stopped_early"),
    "dies after a pass": (summary() * 3, summary() + SEGFAULT, "serving", "crash"),
    "fewer passes": (summary() * 3, summary() * 2, "serving", "stopped_early"),
    "no request": (summary(), summary("0.00", requests=0), "serving", "crash"),
    "fewer requests": (summary(), summary(requests=127), "serving", "stopped_early"),
    "fewer sizes": (sweep(SMALL, LARGE), sweep(LARGE), "collectives", "stopped_early"),
    "one table of three": (sweep(LARGE) * 3, sweep(LARGE), "collectives", "stopped_early"),
    "0.00": (sweep(LARGE), sweep((1 << 30, 9e8)), "collectives", "stopped_early"),
    "all skipped": (WHOLE, skipping(range(13)), "megatron", "nan_loss"),
    "nearly all": (WHOLE, skipping(set(range(13)) - {4, 12}), "megatron", "nan_loss"),
    "the last skipped": (WHOLE, skipping(range(10, 13)), "megatron", "nan_loss"),
    "most, early on": (skipping((), 40), skipping(range(26), 40), "megatron", "loss_diverged"),
    "the loss stops": (titan(), titan(4, " 9.87654", "-5.0000"), "torchtitan", "loss_diverged"),
    "tps: 0": (titan(), titan(6, "11,519", "0"), "torchtitan", "stopped_early"),
}
HEALTHY = {
    "both segfault at exit": (WHOLE + SEGFAULT, WHOLE + SEGFAULT, "megatron"),
    "only the baseline does": (WHOLE + SEGFAULT, WHOLE, "megatron"),
    "caught exception": (WHOLE, steps(1, 5) + TRACEBACK + steps(6), "megatron"),
    "ignored exception": (WHOLE, WHOLE + IGNORED, "megatron"),
    "no failure before": (WHOLE, steps(1, 5) + "restarting the data\n" + steps(6), "megatron"),
    "lines twice": (WHOLE, training(*sorted([*range(1, 13)] * 2), total=12), "megatron"),
    "a lost line": (WHOLE, steps(1, 5) + steps(7), "megatron"),
    "fp16 finds its scale": (WHOLE, skipping({1, 2, 3, 4, 5, 12}), "megatron"),
    "more passes": (summary(), summary() * 2, "serving"),
    "more sizes": (sweep(LARGE), sweep(SMALL, LARGE), "collectives"),
    "0.00 for 8 bytes": (sweep(SMALL), sweep(SMALL), "collectives"),
    "more steps": (untotalled(12), untotalled(20), "maxtext"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_candidate_is_a_regression_in_a_run_and_from_its_logs(run, compared, case):
    old, new, log_format, kind = BROKEN[case]
    for result in (run(old, new, log_format), compared([old] * 2, [new] * 2).json):
        assert (result["verdict"], result["cause"]["kind"]) == ("regression", kind)


@pytest.mark.parametrize("case", HEALTHY)
def test_an_odd_but_healthy_candidate_passes(run, case):
    assert run(*HEALTHY[case])["verdict"] == "pass"


@pytest.mark.parametrize(
    ("odd", "warning"),
    [
        (HEALTHY["caught exception"][1], "the candidate printed a traceback and went on: "),
        (skipping(range(1, 12, 2)), "the candidate prints a loss at only 6 steps"),
        (WHOLE.replace("   128", "256"), "the candidate's steps do 200% of the baseline's work"),
    ],
    ids=["traceback", "skipped", "batch"],
)
def test_an_oddity_of_the_candidate_alone_is_said(compared, odd, warning):
    assert compared([WHOLE], [odd]).json["warnings"][0].startswith(warning)
    assert compared([odd], [odd]).json["warnings"] == []


def test_one_very_slow_pass_in_each_launch_is_not_green(compared):
    stalling = summary() * 2 + summary("110.00")
    assert compared([summary() * 3] * 3, [stalling] * 3).status == 4
    assert compared([stalling] * 3, [stalling] * 3).status == 0


def test_a_bad_exit_after_the_last_step_is_a_regression_unless_the_baseline_has_it(run):
    result = run(WHOLE, WHOLE, "megatron", "--candidate=env:STATUS=1")
    assert (result["verdict"], result["cause"]["kind"]) == ("regression", "crash")
    result = run(WHOLE, WHOLE, "megatron", "--candidate=env:STATUS=1", "--baseline=env:STATUS=1")
    assert result["verdict"] == "pass"
    assert "the candidate exited with status 1, although it reached its end" in result["warnings"]


def test_a_node_that_prints_no_steps_can_crash_but_may_have_caught_its_exception(run):
    cause = run(WHOLE, WHOLE, first_node=SEGFAULT)["cause"]
    assert (cause["node"], cause["lines"]) == ("n1", [SEGFAULT.strip()])
    assert run(WHOLE, WHOLE, first_node=TRACEBACK)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("old", "new", "log_format", "verdict"),
    [
        (summary(), summary(requests=90), "serving", "regression"),
        (WHOLE, WHOLE.replace("   128", "64"), "megatron", "regression"),
        (WHOLE, WHOLE.replace("   128", "256"), "megatron", "error"),
    ],
    ids=["fewer requests", "a smaller batch", "a larger batch"],
)
def test_other_work_is_the_candidates_fault_under_the_proof(run, old, new, log_format, verdict):
    result = run(old, new, log_format, proofs=["work"])
    assert result["verdict"] == verdict
    assert result["cause"]["message"].startswith("the candidate")


def launch(side, number=1, **seen):
    return Launch(1, number, "BF16", side, 1, started=0, ended=1, **seen)


def test_holding_needs_no_order_and_a_short_baseline_excuses_nothing():
    short, whole = ((Point("con64", 1, "tok/s"),) * passes for passes in (1, 3))
    launches = [
        launch(Side.CANDIDATE, 1, points=short),
        launch(Side.CANDIDATE, 2, points=whole),
        launch(Side.BASELINE, 3, points=short),
        launch(Side.BASELINE, 4, points=whole),
    ]
    for order in permutations(launches):
        held = hold_against_baseline(order)
        assert {x.number for x in held if x.failed_with(CauseKind.STOPPED_EARLY)} == {1, 3}
        assert hold_against_baseline(held) == held


@pytest.mark.parametrize(("served", "counts"), [(990, True), (900, False)])
def test_requests_may_vary_as_the_baselines_do(served, counts):
    launches = [
        launch(side, points=(Point("con64", 1, "tok/s", work=requests),))
        for side, requests in (("candidate", served), ("baseline", 1000), ("baseline", 1010))
    ]
    assert hold_against_baseline(launches)[0].counts == counts


@pytest.mark.parametrize(
    ("old", "new", "log_format"),
    [HEALTHY["more steps"], HEALTHY["more sizes"], BROKEN["fewer requests"][:3]],
    ids=["more steps", "more sizes", "fewer requests"],
)
def test_a_candidate_that_goes_first_never_fails_the_baseline(space, run, old, new, log_format):
    run(old, new, log_format, proofs=["work"])
    folder = space.last
    baseline, candidate = (next(x for x in folder.launches() if x.side == side) for side in Side)
    readings = {"n2": read(old)}
    arguments = (folder.plan(), folder, folder.allocations()[0], baseline, readings, [candidate])
    assert judge_launch(*arguments).counts


# Slow starts


def slow_start(slow, count):
    return [2.0] * slow + [1.0] * (count - slow)


RAMP = [1.3 - 0.3 * step / 200 for step in range(200)]
STALLING = [*slow_start(40, 40), 5.0, *slow_start(70, 159)]
STARTS = [slow_start(110, 200), slow_start(30, 60), slow_start(8, 12), RAMP, STALLING]


@pytest.mark.parametrize("seconds", STARTS, ids=["110", "30", "8", "ramp", "stalling"])
def test_a_slow_start_is_no_warmup_unless_the_baseline_has_it(run, seconds):
    steady = [1.0] * len(seconds)
    assert compare([steady] * 3, [seconds] * 3, noise=0.005).verdict == "regression"
    assert compare([seconds] * 2, [seconds] * 2, noise=0.005).verdict == "pass"
    assert run(timed(steady), timed(seconds))["verdict"] == "regression"
    assert run(timed(seconds), timed(seconds))["verdict"] == "pass"


@pytest.mark.parametrize(
    "slow", [range(24), range(90, 200), range(170, 200), range(50, 150), range(20, 180)], ids=str
)
@pytest.mark.parametrize("factor", [1.4, 2, 5])
def test_a_slow_stretch_is_a_regression_wherever_it_lies(compared, slow, factor):
    seconds = [factor if step in slow else 1.0 for step in range(200)]
    assert compared([timed([1.0] * 200)] * 4, [timed(seconds)] * 4).status == 1


def test_a_few_more_steps_of_warmup_are_no_regression(compared):
    for slow, count in ((6, 12), (12, 200)):
        assert (
            compared([timed([1.0] * count)] * 2, [timed(slow_start(slow, count))] * 2).status == 0
        )


def test_a_shared_warmup_may_vary_and_dilutes_no_loss(compared):
    old = [timed(slow_start(slow, 200)) for slow in (70, 100, 85)]
    new = [slow_start(slow, 200) for slow in (110, 95, 105)]
    assert compared(old, map(timed, new)).json["variants"][0]["ratio"] == 1
    slower = [timed([max(seconds, 1.05) for seconds in each]) for each in new]
    assert compared(old, slower).status == 1


def test_a_shared_warmup_excuses_its_own_cost_and_no_more(compared):
    mild, steep = ([factor] * 110 + [1.0] * 90 for factor in (1.05, 2))
    assert compare([mild] * 3, [steep] * 3, noise=0.005).verdict == "regression"
    assert compared([timed(mild)] * 3, [timed(steep)] * 3).status == 1
    assert compare([slow_start(13, 200)] * 2, [slow_start(18, 200)] * 2).ratio == 1


def test_one_cold_launch_of_the_baseline_excuses_no_slow_start(compared):
    cold, warm = timed(slow_start(110, 200)), timed(slow_start(0, 200))
    assert compared([cold, warm, warm, warm], [cold] * 4).status == 1


# Collectives


def test_small_messages_are_scored_by_their_time_in_gb_per_second(run):
    result = run(
        sweep(SMALL, (1024, 30), LARGE), sweep((8, 45), (1024, 31.5), LARGE), "collectives"
    )
    tiny, small, large = result["variants"]
    assert [v["verdict"] for v in (tiny, large)] == ["regression", "pass"]
    assert [v["ratio"] for v in (tiny, small)] == pytest.approx([30 / 45, 30 / 31.5], abs=1e-3)
    assert (small["baseline"]["unit"], large["baseline"]["value"]) == ("GB/s", 360)
    assert small["baseline"]["scores"][0] == pytest.approx(0.064, rel=1e-3)


@pytest.mark.parametrize(
    ("slower", "status"),
    [({}, 0), (dict.fromkeys(range(16), 1.05), 1), ({3: 1.3}, 1)],
    ids=["healthy", "all by 5%", "one by 30%"],
)
def test_noisy_small_messages_are_judged_together(compared, slower, status):
    rng = random.Random(1)

    def logs(slower):
        def row(n):
            return 8 + 8 * n, 30 * slower.get(n, 1) * rng.gauss(1, 0.025)

        return [sweep(*map(row, range(16)), LARGE) for _ in range(5)]

    assert compared(logs({}), logs(slower)).status == status


def test_one_small_size_that_is_clearly_slower_is_not_pooled_away(compared):
    old = sweep(*((8 << n, 30) for n in range(8)))
    new = sweep((8, 31.8), *((8 << n, 30) for n in range(1, 8)))
    assert [compared([old] * n, [new] * n).status for n in (1, 2, 3)] == [4, 4, 1]


def test_a_small_bandwidth_that_falls_to_zero_is_a_regression(compared):
    assert compared([sweep((4096, 30))] * 2, [sweep((4096, 9000))] * 2).status == 1


# Fields that one side lacks

TOKENS = "1000.0 | tokens/s/GPU: 512.0"
FULL = [megatron(step, 12, TOKENS) for step in range(1, 13)]
RAMPED = [megatron(n, 12, f"{n}000.0").replace("   128", str(16 * n)) for n in range(1, 13)]


@pytest.mark.parametrize(
    ("lines", "field"),
    [
        (FULL, "global batch size"),
        (RAMPED, "global batch size"),
        (FULL, "elapsed time per iteration (ms)"),
        ([maxtext(step) for step in range(12)], "seconds"),
    ],
    ids=["work", "ramped work", "time", "MaxText's time"],
)
@pytest.mark.parametrize("kept", [(), (0,), range(0, 12, 2)], ids=["none", "first", "half"])
def test_a_field_that_one_side_lacks_changes_no_speed(compared, lines, field, kept):
    lacking = "".join(x if n in kept else x.replace(field, "other") for n, x in enumerate(lines))
    for logs in permutations([["".join(lines)], [lacking]]):
        result = compared(*logs).json
        assert (result["verdict"], result["variants"][0]["ratio"]) == ("pass", 1)
        assert "log lacks the" in result["warnings"][0]


def test_a_run_compares_by_what_both_sides_print(run):
    whole = "".join(FULL)
    for field in ("global batch size", "elapsed time"):
        lacking = whole.replace(field, "other")
        for result in (run(whole, lacking), run(lacking, whole)):
            assert (result["verdict"], result["variants"][0]["ratio"]) == ("pass", 1)
            assert "log lacks the" in result["warnings"][0]
    assert run(WHOLE, whole.replace("elapsed time", "other"))["verdict"] == "error"


# `gate compare`

STOPPING = {
    "a total": (WHOLE, steps(1, 8)),
    "no total": (untotalled(12), untotalled(8)),
    "torchtitan": tuple("".join(map(torchtitan, range(1, end))) for end in (13, 9)),
    "passes": (summary() * 3, summary()),
    "no footer": (sweep(LARGE), sweep(LARGE).partition("# Out of")[0]),
    "0.00": (sweep(SMALL, LARGE), sweep(SMALL, LARGE).replace("360.00", "0.00")),
}


@pytest.mark.parametrize("case", STOPPING)
def test_a_log_that_stops_early_never_exits_0(compared, case):
    whole, short = STOPPING[case]
    for odd in ([short], [short, whole, whole], [whole, whole, short]):
        for logs in permutations([odd, [whole] * len(odd)]):
            assert compared(*logs).status in (3, 4)


def test_a_log_that_the_cluster_cut_short_is_named(compared):
    done = compared([WHOLE], [steps(1, 5) + TIME_LIMIT])
    assert done.status == 4
    assert "candidate-0.log" in done.json["variants"][0]["summary"]


# Suites

SUITE = r"""
((NODE_RANK)) && eval "$ODD"
printf "<testsuite>%s</testsuite>" "$(printf "<testcase name='%s'/>" ${TESTS:-a b})" \
    >"$GATE_OUTPUT/$NODE_RANK-$RANDOM.xml"
exit "${STATUS:-0}"
"""


@pytest.fixture
def suite(space):
    space.write("workloads/suite.sh", SUITE)
    space.workload(command=["bash", "suite.sh"], log_format="junit")
    return space


@pytest.mark.parametrize(
    ("odd", "kind"),
    [("exit 0", "no_results"), ("TESTS=a", "stopped_early"), ("STATUS=139", "crash")],
)
def test_one_node_of_a_suite_falls_short(suite, odd, kind):
    result = suite.run(f"--candidate=env:ODD={odd}").json
    assert (result["verdict"], result["cause"]["kind"]) == ("regression", kind)
