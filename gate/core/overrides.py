"""Command-line overrides, read the way Primus reads them."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress


def parse_overrides(words: Sequence[str]) -> dict[str, object]:
    """Read `--key value`, `--key=value`, `key=value` and a bare `--key`; the last one wins.

    As in Primus, hyphens inside a key stay hyphens and `stray_words` are skipped.
    A dotted key stays one key.
    """
    return {key: _parse_value(text) for key, text in _split_pairs(words) if key is not None}


def stray_words(words: Sequence[str]) -> list[str]:
    """Return the words that belong to no override. Primus skips them with only a warning."""
    return [text for key, text in _split_pairs(words) if key is None]


def _split_pairs(words: Sequence[str]) -> Iterator[tuple[str | None, str]]:
    left = list(words)
    while left:
        word = left.pop(0).strip()
        if "=" in word:
            key, text = word.split("=", 1)
            yield key.lstrip("-").strip(), text.strip()
        elif word.startswith("--"):
            has_value = left and not left[0].startswith("--")
            yield word.lstrip("-"), left.pop(0).strip() if has_value else "true"
        elif word:
            yield None, word


def _parse_value(text: str) -> object:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError, SyntaxError, TypeError):
        if text == "None" or text.startswith(("[", "(", "{")):
            return ast.literal_eval(text)
        # A float needs its point: Primus leaves `1e-5` a string.
        return float(text) if "." in text else int(text)
    return text
