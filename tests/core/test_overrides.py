import pytest

from gate.core.overrides import parse_overrides, stray_words


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--a 1 --b=2 c=3", {"a": 1, "b": 2, "c": 3}),
        ("--a --b 1 --c", {"a": True, "b": 1, "c": True}),
        ("--a 1 a=2", {"a": 2}),
        ("--a -1", {"a": -1}),
        ("--a b=2", {"a": "b=2"}),
        ("--num-layers 4", {"num-layers": 4}),
        ("stray -x a=1", {"a": 1}),
    ],
)
def test_forms(line, expected):
    assert parse_overrides(line.split()) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FALSE", False),
        ("None", None),
        ("null", "null"),
        ("1e-5", "1e-5"),
        ("1.0e-5", 1e-5),
        ("007", 7),
        ("[0,1]", [0, 1]),
        ("[0,", "[0,"),
        ("v1.2", "v1.2"),
        ("", ""),
    ],
)
def test_values(text, expected):
    value = parse_overrides([f"key={text}"])["key"]
    assert (value, type(value)) == (expected, type(expected))


def test_stray_words_are_named():
    assert stray_words(["train_iters", "5", "--a", "1", "-b"]) == ["train_iters", "5", "-b"]
