import pytest

from gate.builds.spec import (
    BuildSpec,
    by_hash,
    combine_specs,
    join_digest,
    parse_spec,
    split_digest,
    split_specs,
)

HASH = "a" * 64


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("stock", BuildSpec(stock=True)),
        ("env:A=b=c: d ", BuildSpec({"A": "b=c: d "})),
        ("env:A=", BuildSpec({"A": ""})),
        ("lib:builds/a b", BuildSpec(library="builds/a b")),
        (f"lib:sha256:{HASH}", BuildSpec(library=by_hash(HASH))),
        (f"image:host:5000/a@sha256:{HASH}", BuildSpec(image=f"host:5000/a@sha256:{HASH}")),
    ],
)
def test_a_spec_is_written_as_it_was_read(text, spec):
    assert parse_spec(text) == combine_specs([text]) == spec
    assert spec.texts() == (text,)


def test_a_builds_specs_are_one_record_with_one_order():
    spec = combine_specs(["env:B=1", " lib: x ", "stock", "image:i", "env:A=2", "lib:x"])
    assert spec == BuildSpec({"B": "1", "A": "2"}, "x", "i", stock=True)
    assert spec.texts() == ("stock", "image:i", "lib:x", "env:B=1", "env:A=2")
    assert combine_specs([]).texts() == ("stock",)


@pytest.mark.parametrize("text", ["", "lib", "lib:", "env:", "env:HF_TOKEN=x", "later:kind"])
def test_reading_a_stored_spec_never_fails(text):
    assert parse_spec(text).library_hash is None


def test_hashes_and_digests():
    assert parse_spec(f"lib:sha256:{HASH}").library_hash == HASH
    assert parse_spec("lib:builds/monday").library_hash is None
    for parts in (("a@b.sif", f"sha256:{HASH}"), ("a@b.sif", None)):
        assert split_digest(join_digest(*parts)) == parts


@pytest.mark.parametrize(
    ("argument", "specs"),
    [
        ("lib:monday 'env:A=1 2'", ("lib:monday", "env:A=1 2")),
        ("lib:my builds", ("lib:my builds",)),
        ("env:A=it's", ("env:A=it's",)),
        ("", ("",)),
    ],
)
def test_one_argument_may_hold_several_specs(argument, specs):
    assert split_specs(argument) == specs
