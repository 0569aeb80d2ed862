"""The frozen records of logs, launches and results. Their field names are JSON keys."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional

from gate.core.diagnosis import Explanation, SideDiagnosis
from gate.core.enums import CauseKind, Side, Verdict
from gate.core.onset import Onset

# Every side in JSON has these keys, whatever was measured. A new metric needs no entry here.
RELEASED_FIGURES = ("tokens_per_s_per_gpu", "tflops_per_gpu", "mfu", "step_seconds", "value")


# What a log says


@dataclass(frozen=True)
class Step:
    """One training step, as the log prints it. A value that it does not print is None."""

    step: int
    seconds: Optional[float] = None
    tokens_per_s_per_gpu: Optional[float] = None
    tflops_per_gpu: Optional[float] = None
    loss: Optional[float] = None
    work: Optional[float] = None  # Megatron's global batch size, MaxText's total_weights
    skipped: Optional[float] = None  # iterations since the last line that updated no weights


@dataclass(frozen=True)
class Point:
    """A figure with no steps: a serving point, a bandwidth. A name recurs with each pass."""

    name: str
    value: float
    unit: str
    higher_is_better: bool = True
    work: Optional[float] = None  # successful requests, or bytes
    # A collective's time: the same measurement as `value`, with the digits that a small one lacks.
    seconds: Optional[float] = field(default=None, compare=False)
    input_tokens: Optional[float] = field(default=None, compare=False)  # of a mean request
    step: Optional[int] = None  # from 1, of a workload's own metric that a launch gives many times
    sources: int = 1  # how many nodes, ranks or files gave it: `value` is their mean


@dataclass(frozen=True)
class Failure:
    kind: CauseKind
    lines: tuple[str, ...] = ()  # the few lines that show it


@dataclass(frozen=True)
class Memory:
    """The most GPU memory that any rank of a launch says it used."""

    peak_gib: float
    limit_gib: Optional[float] = None  # of one GPU, where the log gives it
    source: str = ""  # which of the log's figures it is: only like is compared with like


@dataclass(frozen=True)
class Reading:
    """Everything that one launch's logs say."""

    log_format: Optional[str] = None
    failure: Optional[Failure] = None
    steps: tuple[Step, ...] = ()
    points: tuple[Point, ...] = ()
    final_step: Optional[int] = None  # the step that the log says it will end on
    ranks: Optional[int] = None  # distinct ranks that a collectives table lists
    complete: bool = False  # the log shows the work reaching its end
    spoiled: bool = False  # the failure is a wrong result, which stands even if the run completes
    restart: Optional[Failure] = None  # a crash after which the work started again, or went on
    last_crash: Optional[Failure] = None  # a crash that no work followed, even if all was done
    survived: Optional[Failure] = None  # a traceback that work followed, with no sign of a death
    unnumbered: tuple[Step, ...] = ()  # figures of the steps that another node prints, in order
    memory: Optional[Memory] = None


# Functional suites


@dataclass(frozen=True)
class CaseOutcome:
    status: str  # passed, failed or skipped
    message: str = ""
    skips: int = 0  # of a test that passed: how many other nodes or ranks skipped it


@dataclass(frozen=True)
class Expectation:
    pattern: str  # a test's name, or a pattern with `*`
    status: str  # skipped, known_failure, flaky, backlog or unsupported
    reason: str
    ticket: Optional[str] = None
    expires: Optional[str] = None  # an ISO date


@dataclass(frozen=True)
class ComparedTest:
    name: str
    # passing, newly_failing, already_failing, fixed, flaky, gone or skipped
    change: str
    message: str = ""
    expectation: Optional[Expectation] = None


# Launches and allocations


@dataclass(frozen=True)
class Cause:
    """Why a launch or a run has no ordinary verdict."""

    kind: CauseKind
    message: str
    node: Optional[str] = None
    lines: tuple[str, ...] = ()  # the few log lines that show it


@dataclass(frozen=True)
class Proof:
    """Evidence that a launch ran what was asked for, such as the right library."""

    name: str
    status: str  # proved, contradicted or not_found
    message: str
    node: Optional[str] = None
    waived: Optional[str] = None  # the site's reason
    network: Optional[str] = None  # of the proof `transport`: the name that RCCL printed
    caveat: Optional[str] = None  # what the result must say although the proof holds

    @property
    def failed(self) -> bool:
        return self.status != "proved" and self.waived is None


@dataclass(frozen=True)
class Launch:
    """One start of one side's recipe, on all the nodes."""

    attempt: int
    number: int
    recipe: str
    side: Side
    candidate: int  # the index of the build that its pair judges; 0 where a sweep shares it
    started: float
    # What was seen while it ran.
    ended: Optional[float] = None
    exits: dict[str, int] = field(default_factory=dict)  # by node, first to end first
    stopped: Optional[Cause] = None  # why the gate or the cluster ended it
    spared: tuple[str, ...] = ()  # the nodes that left early, and the work went on without them
    # What its logs say; `gate rescore` works these out again.
    steps: tuple[Step, ...] = ()
    points: tuple[Point, ...] = ()
    tests: dict[str, CaseOutcome] = field(default_factory=dict)
    proofs: tuple[Proof, ...] = ()
    failure: Optional[Cause] = None
    # What went wrong although it reached its end, by name: `restart`, `hang` or `crash`.
    mishaps: dict[str, Cause] = field(default_factory=dict)
    reports: tuple[str, ...] = ()  # a suite's XML files that hold tests which must run
    times_reported: dict[str, int] = field(default_factory=dict)  # by test: in how many files
    file_sizes: dict[str, int] = field(default_factory=dict)  # of its logs, evidence and XML
    checksums: dict[str, int] = field(default_factory=dict)  # of those files, up to those sizes
    memory: Optional[Memory] = None
    traced: bool = False  # it ran under the profiler, after the verdict, and is never scored

    @property
    def build(self) -> int:
        return 0 if self.side == Side.BASELINE else self.candidate

    @property
    def counts(self) -> bool:
        """Return whether the launch is valid, and so enters the comparison."""
        return self.ended is not None and self.failure is None

    @property
    def seconds(self) -> float:
        """How long it took by the clock; 0 until it has ended."""
        return max(self.ended - self.started, 0) if self.ended else 0

    def failed_with(self, kind: CauseKind) -> bool:
        return self.failure is not None and self.failure.kind == kind


@dataclass(frozen=True)
class PreparedBuild:
    """A build as the nodes prepared it."""

    digest: Optional[str] = None
    image_id: Optional[str] = None
    hashes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of its RCCL, by node
    version: Optional[str] = None
    commit: Optional[str] = None
    # Versions by name, where the run's builds have different images.
    packages: dict[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Submission:
    """Written before `sbatch` is called, so that a job whose id was lost can be found by name."""

    attempt: int
    name: str
    submitted: float
    job_id: Optional[str] = None
    excluded: tuple[str, ...] = ()
    deadline: Optional[float] = None  # when the run's budget ends, in epoch seconds


@dataclass(frozen=True)
class Allocation:
    """What happened in one attempt's Slurm job."""

    attempt: int
    job_id: Optional[str] = None
    nodes: tuple[str, ...] = ()
    started: Optional[float] = None
    ended: Optional[float] = None
    cause: Optional[Cause] = None  # what cut it short
    faulty_nodes: tuple[str, ...] = ()
    loaded: dict[str, PreparedBuild] = field(default_factory=dict)  # by the build's index
    abandoned: dict[str, Cause] = field(default_factory=dict)  # builds not measured any further
    warnings: tuple[str, ...] = ()
    tracing: bool = False  # its verdict is saved, and it has yet to finish the traced launches


@dataclass(frozen=True)
class Progress:
    activity: str
    step: Optional[int] = None
    steps: Optional[int] = None
    finished: tuple[str, ...] = ()  # a line for each launch so far

    def describe(self) -> str:
        if self.step is None:
            return self.activity
        return f"{self.activity}, step {self.step}" + (f" of {self.steps}" if self.steps else "")


@dataclass(frozen=True)
class Finished:
    at: float


# A run's result, as result.json and `--json` give it


@dataclass(frozen=True)
class Score:
    """The figures of one side of one variant. `gate.verdict.metrics` defines and computes them."""

    launches: int = 0
    # By the metric's key; None where unknown. In JSON each stands beside the other fields.
    figures: dict[str, Optional[float]] = field(
        default_factory=lambda: dict.fromkeys(RELEASED_FIGURES)
    )
    unit: Optional[str] = None  # of the figure `value`, in a log with no steps
    scores: tuple[float, ...] = ()  # of each launch; later runs learn the noise from them
    higher_is_better: bool = True  # of the figure `value`

    def get(self, key: str) -> float | None:
        """Return a metric's figure, or None where it is unknown or newer than this result."""
        return self.figures.get(key)


@dataclass(frozen=True)
class VariantResult:
    """The verdict on one variant. `ratio` is the candidate's speed over the baseline's."""

    name: str
    verdict: Verdict
    ratio: Optional[float] = None
    interval: Optional[tuple[float, ...]] = None
    baseline: Score = field(default_factory=Score)
    candidate: Score = field(default_factory=Score)
    tolerance: Optional[float] = None
    summary: str = ""
    more_pairs: Optional[int] = None
    cause: Optional[Cause] = None
    warnings: tuple[str, ...] = ()
    tests: tuple[ComparedTest, ...] = ()
    first: Side = Side.BASELINE  # the side of its first valid launch


@dataclass(frozen=True)
class BuildSummary:
    label: str
    identity: str  # equal for the same library, image and variables
    pinned: tuple[str, ...] = ()  # the specs that give exactly this build again
    image: Optional[str] = None
    digest: Optional[str] = None
    library_sha256: Optional[str] = None
    library_version: Optional[str] = None
    env: dict[str, str] = field(default_factory=dict)
    layouts: dict[str, str] = field(default_factory=dict)  # by variant
    commit: Optional[str] = None  # of its library
    given: Optional[str] = None  # the label as it was typed, where that has a pattern
    # As in `Origin`.
    name: Optional[str] = None
    source: Optional[str] = None
    pattern: Optional[str] = None


@dataclass(frozen=True)
class Probe:
    """What a bisect found of one build."""

    build: str
    status: str  # good, bad, skipped or untested
    ratio: Optional[float] = None
    summary: str = ""
    library_version: Optional[str] = None


@dataclass(frozen=True)
class Bisection:
    probes: tuple[Probe, ...]
    complete: bool
    first_bad: Optional[str] = None
    suspects: tuple[str, ...] = ()  # the first bad build is one of these


@dataclass(frozen=True)
class SweptBuild:
    """What a sweep found of one candidate."""

    build: str
    verdict: Verdict
    variants: tuple[VariantResult, ...] = ()
    summary: str = ""
    finished: bool = True  # if not, the same command goes on with it
    details: Optional[BuildSummary] = None


@dataclass(frozen=True)
class Standing:
    build: str
    tied_with_best: bool  # it is the first, or the noise hides which of the two is faster


@dataclass(frozen=True)
class Ranking:
    """A sweep's candidates in one variant, fastest first. Those that do not run are left out."""

    variant: str
    standings: tuple[Standing, ...]


@dataclass(frozen=True)
class Result:
    run: str
    workload: str
    cluster: str
    job_id: Optional[str]
    nodes: tuple[str, ...]
    verdict: Verdict
    cause: Optional[Cause] = None
    variants: tuple[VariantResult, ...] = ()
    summary: str = ""
    created: float = 0  # epoch seconds
    gpu: str = ""
    fingerprint: str = ""
    schedule: Optional[str] = None
    scaled_down: bool = False
    same_build: bool = False  # an A/A
    baseline: Optional[BuildSummary] = None
    candidate: Optional[BuildSummary] = None
    attempts: int = 0
    node_hours: float = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    waivers: dict[str, str] = field(default_factory=dict)
    bisection: Optional[Bisection] = None
    explanation: tuple[Explanation, ...] = ()  # most likely first
    diagnosis: dict[str, SideDiagnosis] = field(default_factory=dict)  # its figures, by side
    diagnosis_notes: tuple[str, ...] = ()  # what was not looked at or not trusted, and why
    no_new_build_since: Optional[str] = None  # the ISO date on which its schedule first judged it
    derived: tuple[str, ...] = ()  # what the candidate's variables change beyond themselves
    onsets: tuple[Onset, ...] = ()  # since when a scheduled run is red; the new ones first
    candidates: tuple[SweptBuild, ...] = ()  # of a sweep, best first
    rankings: tuple[Ranking, ...] = ()
    owner: Optional[str] = None  # the account that started it
    label: Optional[str] = None  # `--label` and `--url`, such as a pull request's
    url: Optional[str] = None
    quick: tuple[str, ...] = ()  # the options that make it a quick run: ("--steps 6",)
    left_out: tuple[str, ...] = ()  # the workload's variants that were not asked for
    required_nodes: Optional[int] = None  # its scale, even where it never had nodes
    gpus_per_node: Optional[int] = None
    command: Optional[str] = None  # what asks for it again, if it failed before it had a plan

    @property
    def is_search(self) -> bool:
        """Whether it is a bisect or a sweep, and so has no one candidate."""
        return bool(self.bisection or self.candidates)

    @property
    def is_comparable(self) -> bool:
        """Whether it may join a series, and teach later runs the noise."""
        return not (self.is_search or self.quick)
