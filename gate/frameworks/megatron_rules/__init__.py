"""The conditions under which Megatron-LM d3528a21 or Primus v26.4.0 and v26.5.1 refuse to train.

Each row of `RULES` names the place that asserts it. To hold the table against a new release, read
the changes to the places in `rule.Place`, and then the rows that name them.
"""

from collections.abc import Iterator
from contextlib import suppress

from gate.frameworks.megatron_rules import experts, overlap, parallelism, pipeline, recomputation
from gate.frameworks.megatron_rules.rule import Problem
from gate.frameworks.megatron_rules.settings import Settings, UnstatedError

RULES = (*parallelism.RULES, *pipeline.RULES, *recomputation.RULES, *experts.RULES, *overlap.RULES)


def find_problems(settings: Settings) -> Iterator[Problem]:
    """Yield a problem for each broken rule. A rule that reads an unstated value is left out."""
    for rule in RULES:
        with suppress(UnstatedError):
            if rule.is_broken(settings):
                yield rule.explain(settings)
