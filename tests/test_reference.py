"""The reference's tables of flags and keys, and the schemas that they come from."""

from dataclasses import fields

import pytest

from gate.config import fabric, metrics, site, workload
from gate.config.loader import CONVERTERS
from gate.core.plan import DEFAULT_STEPS
from gate.core.shape import Shape
from gate.verdict.loss import DEFAULT_TOLERANCE
from scripts import generate_reference as reference

# The record that holds each section's defaults.
RECORDS = {
    ("site", ""): site.Site,
    ("site", "clusters.NAME"): site.Cluster,
    ("site", "clusters.NAME.fabric"): fabric.Fabric,
    ("site", "builds"): site.BuildSources,
    ("site", "schedules.NAME"): site.Schedule,
    ("site", "schedules.NAME.legs[]"): site.Leg,
    ("site", "notifications[]"): site.Notification,
    ("workload", ""): workload.Workload,
    ("workload", "prepare"): workload.Preparation,
    ("workload", "prepare.checkout"): workload.Source,
    ("workload", "source"): workload.Source,
    ("workload", "metrics.NAME"): metrics.MetricSettings,
    ("workload", "model"): Shape,
    ("workload", "variants.NAME"): metrics.VariantSettings,
    ("workload", "architectures.NAME"): workload.ArchitectureSettings,
}


def keys_of(name):
    root = reference.load_schema(name)
    return dict(reference.walk_keys(root, root))


@pytest.fixture(scope="module")
def parts():
    return reference.generate_parts()


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_tables_are_current(page, parts):
    text = page.read_text()
    assert text == reference.fill_page(text, parts), "run scripts/generate_reference.py"


def test_each_table_stands_on_a_page(parts):
    text = "".join(page.read_text() for page in reference.PAGES)
    assert [name for name, part in parts.items() if part not in text] == []


def test_every_command_flag_and_argument_has_a_help_text():
    for name, command in reference.load_commands().items():
        assert command.help, name
        assert [each.name for each in command.params if not each.help] == [], name


@pytest.mark.parametrize("name", ["site", "workload", "expectations"])
def test_every_key_has_a_description(name):
    assert [path for path, key in keys_of(name).items() if not key.get("description")] == []


@pytest.mark.parametrize("name", ["site", "workload"])
def test_the_stated_defaults_are_the_codes(name):
    stated, coded = {}, {}
    for path, key in keys_of(name).items():
        section, _, last = path.rpartition(".")
        defaults = {field.name: field.default for field in fields(RECORDS[name, section])}
        default = defaults.get(last)
        # What is empty or 0 until it is given has no default to state.
        if isinstance(default, str | float | int | tuple) and (default or default is False):
            coded[path] = default
        if "default" in key:
            stated[path] = parse_default(key)
    assert stated == coded


def parse_default(key):
    value = key["default"]
    if "format" in key:
        return CONVERTERS[key["format"]][0](str(value))
    return tuple(value) if isinstance(value, list) else value


def test_the_defaults_that_apply_later_are_the_codes():
    keys = keys_of("workload")
    assert keys["steps"]["description"].endswith(f"by default {DEFAULT_STEPS}")
    assert keys["loss_tolerance"]["description"].endswith(f"by default {DEFAULT_TOLERANCE}")
