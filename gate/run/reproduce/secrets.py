"""Takes the secrets out of what goes to other people, and leaves variables in their place."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gate.core.plan import NodeSite
from gate.core.secrets import KEY_LIKE, assigned_secrets, find_secrets
from gate.core.tracing import hide_secrets
from gate.run.reproduce.bash import show, variable

# A plan may hold these, since a run is not refused on a mere suspicion. This folder travels.
_SUSPECTS = (
    r"()://([^\s/@:$]*:[^\s/@$]+|[^\s/@:$]{20,})@(?!sha256:)",
    r"(?i)\b(\w*(?:token|secret|passw(?:or)?d|(?:api|access|private)[_-]?key|credentials))"
    r"""[= ]["']?(?![/$<-]|\d+\b)([^\s"'&;]{8,})""",
    r"()\b(?:Bearer|Basic) ([\w.~+/=-]{8,})",
    r"()\b((?:gh[opsu]_|github_pat_|glpat-|hf_)[A-Za-z0-9]{20}[\w-]*)",
)
# In code, a suspect is as often a name or a call.
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.~+/=:-]{16,}|\w*[A-Za-z]{24}\w*")


@dataclass
class Secrets:
    site: NodeSite
    places: dict[str, str] = field(default_factory=dict)  # by variable: a text that needs it
    _names: dict[str, str] = field(default_factory=dict)  # by value

    def __post_init__(self) -> None:
        found = find_secrets(self.site.secrets, self.site.secret_files)
        for label, value in found.items():
            self._name(label, os.fsdecode(value))

    def replace_in(self, words: Sequence[str]) -> list[str]:
        """Return a command's words with a variable's mark for each secret, and note those."""
        replaced = []
        for before, word in zip(("", *words), words, strict=False):
            flag = f"{before} " if before.startswith("-") else ""
            self._learn(flag + word)
            replaced.append(marked := self._mark(word))
            for name in self._names.values():
                if variable(name) in marked:
                    self.places.setdefault(name, hide_secrets(flag) + show(marked))
        return replaced

    def are_in(self, text: str) -> bool:
        self._learn(text)
        return self._mark(text) != text

    def are_in_file(self, file: Path) -> bool:
        """Tell whether a file has a known secret, or a suspect that looks like a key."""
        text = file.read_text(errors="replace")
        suspects = (value for pattern in _SUSPECTS for _, value in re.findall(pattern, text))
        return self._mark(text) != text or any(map(_OPAQUE.fullmatch, suspects))

    def hide(self, text: str) -> str:
        """Return a text for people to read, with no secret in it."""
        self._learn(text)
        return show(self._mark(text))

    def _learn(self, text: str) -> None:
        for label, value in self._find(text):
            if not any(value in known for known in self._names) and show(value) == value:
                self._name(label, value)

    def _find(self, text: str) -> Iterator[tuple[str, str]]:
        for pattern in _SUSPECTS:
            for label, value in re.findall(pattern, text):
                # A tokenizer has tokens too.
                if not label.lower().endswith("token") or KEY_LIKE.search(os.fsencode(value)):
                    yield label, value
        for label, value in assigned_secrets(os.fsencode(text), self.site.secrets):
            yield label, os.fsdecode(value)

    def _name(self, label: str, value: str) -> None:
        is_usable = re.fullmatch(r"[A-Z][A-Z0-9_]*", label) and label not in self._names.values()
        numbered = sum(name.startswith("SECRET_") for name in self._names.values())
        self._names.setdefault(value, label if is_usable else f"SECRET_{numbered + 1}")

    def _mark(self, text: str) -> str:
        if not self._names:
            return text
        values = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        return re.sub(values, lambda found: variable(self._names[found[0]]), text)
