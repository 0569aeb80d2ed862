"""Finds the manual's pages, and the code blocks in them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


@dataclass
class Block:
    language: str
    text: str

    @property
    def file(self):
        """The name in a first line such as `# gate.yaml`, where the block is a file."""
        named = re.match(r"# (\S+\.\w+)\n", self.text)
        return named[1] if named else None


def read_blocks(page):
    found = _BLOCK.findall(page.read_text())
    return [Block(language, textwrap.dedent(text)) for language, text in found]


def remove_blocks(text):
    return _BLOCK.sub("", text)
