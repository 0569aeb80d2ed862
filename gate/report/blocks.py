"""A text as paragraphs, lists and tables, and how those are written as Markdown, HTML and chat.

Names and log lines stay text in each.
"""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from gate.core.text import printable
from gate.report.local_paths import make_path_hider

# An underscore within a word means nothing, and names are full of them.
# Nor does the sign in `PR #12`.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|#(?!\d)|(?<![^\W_])_|_(?![^\W_])|^[-+=#]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= )")


@dataclass(frozen=True)
class Block:
    kind: str  # title, heading, paragraph, lines, list, log, link or table
    # Of one cell, except in a table, whose first is its head. A link has its text and its URL.
    rows: tuple[tuple[str, ...], ...]


def text_blocks(kind: str, lines: Sequence[str]) -> Iterator[Block]:
    if any(lines):
        yield Block(kind, tuple((printable(line),) for line in lines))


def table_blocks(head: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> Iterator[Block]:
    if rows:
        yield Block("table", (head, *(tuple(map(printable, row)) for row in rows)))


def cut_blocks(blocks: Iterable[Block], room: int) -> Iterator[Block]:
    """Yield the first `room` characters. A table keeps whole rows, so that no number is cut."""
    for block in blocks:
        for at, row in enumerate(block.rows):
            length = sum(map(len, row))
            if length <= room:
                room -= length
                continue
            rows = block.rows[:at]
            if len(row) == 1 and (words := row[0][:room].rpartition(" ")[0]):
                rows += ((f"{words} ...",),)
            if len(rows) > (block.kind == "table"):  # a head alone says nothing
                yield Block(block.kind, rows)
            return
        yield block


def blocks_as_markdown(
    title: str, blocks: Iterable[Block], builds: Iterable[str] = (), labels: Sequence[str] = ()
) -> str:
    """Return GitHub's Markdown, with no local path in it. `make_path_hider` explains the rest."""
    whole = [Block("title", ((title,),)), *blocks]
    cells = (cell for block in whole for row in block.rows for cell in row)
    hide = make_path_hider(cells, builds, labels)
    hidden = (Block(b.kind, tuple(tuple(map(hide, row)) for row in b.rows)) for b in whole)
    return "\n\n".join(map(_markdown_block, hidden)) + "\n\n"


def _markdown_link(block: Block) -> str:
    [(text, url)] = block.rows
    return f"[{_escape(text)}]({quote(url, safe=':/?#@!$&*+,;=%[]')})"


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(text.strip(), quote=False))
    return _defuse_mentions(_LIST_NUMBER.sub(r"\1\\\2", escaped))


def _defuse_mentions(text: str) -> str:
    """Keep `@team` in a log from calling everyone, with a space of no width."""
    return re.sub(r"(?<!\w)@(?!\u200b)", "@\u200b", text)


def _markdown_block(block: Block) -> str:
    if block.kind == "link":
        return _markdown_link(block)
    if block.kind == "log":
        lines = "\n".join(line for (line,) in block.rows)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
        return f"{fence}\n{lines}\n{fence}"
    rows = [[_escape(cell) for cell in row] for row in block.rows]
    if block.kind == "table":
        rows.insert(1, ["---"] * len(rows[0]))
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    lead = {"title": "## ", "heading": "### ", "list": "- "}.get(block.kind, "")
    return ("\n\n" if block.kind == "lines" else "\n").join(lead + line for (line,) in rows)


def blocks_as_html(blocks: Iterable[Block]) -> str:
    return "\n".join(map(_html_block, blocks))


def _html_block(block: Block) -> str:
    def wrap(tag: str, cells: tuple[str, ...]) -> str:
        return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)

    if block.kind == "link":
        text, url = map(html.escape, block.rows[0])
        return f'<p><a href="{url}">{text}</a></p>'
    if block.kind == "table":
        rows = [wrap("td" if at else "th", row) for at, row in enumerate(block.rows)]
        body = "".join(f"<tr>{row}</tr>\n" for row in rows)
        return f'<table border="1" cellpadding="4" cellspacing="0">\n{body}</table>'
    lines = tuple(line for (line,) in block.rows)
    if block.kind == "list":
        return f"<ul>{wrap('li', lines)}</ul>"
    if block.kind == "lines":
        return "\n".join(wrap("p", row) for row in block.rows)
    tag = {"heading": "h3", "log": "pre"}.get(block.kind, "p")
    return wrap(tag, ("\n".join(lines),))


def blocks_as_chat(blocks: Iterable[Block], as_markdown: bool) -> str:
    """Return plain text, or Markdown without tables or code blocks."""
    return _defuse_mentions("\n\n".join(_chat_block(block, as_markdown) for block in blocks))


def _chat_block(block: Block, as_markdown: bool) -> str:
    if block.kind == "link":
        return _markdown_link(block) if as_markdown else ": ".join(dict.fromkeys(block.rows[0]))
    lines = [row[0] for row in block.rows]
    if block.kind == "table":
        lines = [_row_as_text(block.rows[0], row) for row in block.rows[1:]]
    if as_markdown:
        lines = [_escape(line) for line in lines]
    if block.kind == "heading" and as_markdown:
        return f"**{lines[0]}**"
    if block.kind == "lines":
        return ("\n\n" if as_markdown else "\n").join(lines)
    lead = "" if block.kind in ("heading", "paragraph") else "- "
    return "\n".join(lead + line for line in lines)


def _row_as_text(head: tuple[str, ...], row: tuple[str, ...]) -> str:
    cells = [
        f"{name.lower()} {cell}" if name in ("Baseline", "Candidate") else cell
        for name, cell in zip(head[1:], row[1:], strict=True)
        if cell not in ("", "-")
    ]
    return f"{row[0]}: {'; '.join(cells)}"
