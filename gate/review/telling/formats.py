"""News as Markdown, HTML or plain text. Names and log lines stay text in each."""

from __future__ import annotations

import html
import re

from gate.review.telling.news import Block, News, blocks

_LONGEST_CHAT = 12_000  # Teams refuses a card of more than 28 KB
_CUT = "The rest is left out; gate report has it all."
# An underscore within a word means nothing, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= )")


def markdown(news: News) -> str:
    parts = [f"## {_escaped(news.title)}", *map(_markdown_block, blocks(news))]
    return "\n\n".join(parts) + "\n\n"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", html.escape(text.strip(), quote=False))


def _markdown_block(block: Block) -> str:
    if block.kind == "log":
        lines = "\n".join(line for (line,) in block.rows)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
        return f"{fence}\n{lines}\n{fence}"
    rows = [[_escaped(cell) for cell in row] for row in block.rows]
    if block.kind == "table":
        rows.insert(1, ["---"] * len(rows[0]))
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    lead = {"heading": "### ", "list": "- "}.get(block.kind, "")
    return "\n".join(lead + line for (line,) in rows)


def mail(news: News) -> str:
    return "\n".join(map(_html_block, blocks(news)))


def _html_block(block: Block) -> str:
    def tagged(tag: str, cells: tuple[str, ...]) -> str:
        return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)

    if block.kind == "table":
        rows = [tagged("td" if at else "th", row) for at, row in enumerate(block.rows)]
        body = "".join(f"<tr>{row}</tr>\n" for row in rows)
        return f'<table border="1" cellpadding="4" cellspacing="0">\n{body}</table>'
    lines = tuple(line for (line,) in block.rows)
    if block.kind == "list":
        return f"<ul>{tagged('li', lines)}</ul>"
    tag = {"heading": "h3", "log": "pre"}.get(block.kind, "p")
    return tagged(tag, ("\n".join(lines),))


def chat_text(news: News) -> str:
    return _chat([_chat_block(block, as_markdown=False) for block in blocks(news)])


def chat_markdown(news: News) -> str:
    """Teams shows neither tables nor code blocks."""
    return _chat([_chat_block(block, as_markdown=True) for block in blocks(news)])


def _chat_block(block: Block, as_markdown: bool) -> str:
    lines = [row[0] for row in block.rows]
    if block.kind == "table":
        lines = [_spelt_out(block.rows[0], row) for row in block.rows[1:]]
    if as_markdown:
        lines = [_escaped(line) for line in lines]
    if block.kind == "heading" and as_markdown:
        return f"**{lines[0]}**"
    lead = "" if block.kind in ("heading", "paragraph") else "- "
    return "\n".join(lead + line for line in lines)


def _spelt_out(head: tuple[str, ...], row: tuple[str, ...]) -> str:
    cells = [
        f"{name.lower()} {cell}" if name in ("Baseline", "Candidate") else cell
        for name, cell in zip(head[1:], row[1:], strict=True)
        if cell not in ("", "-")
    ]
    return f"{row[0]}: {'; '.join(cells)}"


def _chat(parts: list[str]) -> str:
    # A space of no width keeps `@channel` in a log from calling everyone.
    text = re.sub(r"(?<!\w)@", "@\u200b", "\n\n".join(parts))
    return text if len(text) <= _LONGEST_CHAT else f"{text[:_LONGEST_CHAT]}\n\n{_CUT}"
