"""Expands words: finds the texts that each may become, and the variables that flow into it."""

import re
from collections.abc import Callable, Mapping

from tree_sitter import Node

from gate.knobs.shell import CUT, GAP, HOLE, Shell, Value, blend, concatenate, distinct
from gate.knobs.syntax import NAME, is_quoted_heredoc, parse, parts_of, text_of

EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_TRIMS: Mapping[str, Callable[[str], str]] = {
    "%/*": lambda text: text.rsplit("/", 1)[0],
    "##*/": lambda text: text.rsplit("/", 1)[-1],
}

_QUOTE = "%%%"  # stands in for a double quote: plain text anywhere, and it ends a name


def evaluate(shell: Shell, node: Node) -> Value:
    """Return the value of one word."""
    return _WORDS.get(node.type, _expand_unknown)(shell, node)


def evaluate_split(shell: Shell, node: Node) -> Value:
    """Evaluate an argument, which splits into words where it is not quoted."""
    value = evaluate(shell, node)
    if node.type in EXPANSIONS:
        return value._replace(texts=distinct(GAP.join(text.split()) for text in value.texts))
    if node.type in ("string", "raw_string") and "@" not in text_of(node):
        # An empty quoted word still holds its position.
        return value._replace(texts=distinct(text or HOLE for text in value.texts))
    return value


def split(text: str) -> list[str]:
    return [word for word in text.split(GAP) if word]


def evaluate_assignment(shell: Shell, node: Node) -> tuple[str, Value]:
    """Return the name and the new value of `X=...`, `X+=...` or `X[i]=...`."""
    target, operator, *rest = node.children
    value = concatenate(evaluate(shell, part) for part in rest)
    if target.type != "subscript" and operator.type != "+=":
        return text_of(target), value
    name, old = _look_up(shell, target)
    is_array = target.type == "subscript" or any(part.type == "array" for part in rest)
    return name, concatenate([old, value], GAP if is_array else "")


def evaluate_arithmetic(shell: Shell, node: Node) -> Value:
    """Evaluate a node in which a bare name is a variable."""
    if node.type in EXPANSIONS and node.type != "arithmetic_expansion":
        return Value(origins=evaluate(shell, node).origins)
    if node.type == "subscript":
        return blend([_look_up(shell, node)[1]])
    children, place = node.children, shell.source.place(node)
    if len(children) == 3 and children[1].type == "=" and NAME.fullmatch(text_of(children[0])):
        value = evaluate_arithmetic(shell, children[2])
        shell.assign(text_of(children[0]), value, place)
        return value
    if children:
        return blend(evaluate_arithmetic(shell, child) for child in parts_of(node))
    names = re.findall(rf"(?<![\w#]){NAME.pattern}", text_of(node))
    return blend(shell.expand(name, place) for name in names)


def expand_heredoc(shell: Shell, redirect: Node, body: Node) -> str:
    """Expand a here-document, and return the text that its reader gets."""
    text, place = text_of(body), shell.source.place(body)
    if is_quoted_heredoc(redirect):
        return text
    # The grammar misses expansions in here-documents, but finds them in a string.
    quoted = re.sub(r'\\?"', _QUOTE, text.replace("\\\\", "/"))
    source = parse(f'"{quoted}"', place.file, place.line)
    with shell.inside(source):
        words = [word for command in parts_of(source.root) for word in parts_of(command)]
        value = shell.use(concatenate(evaluate(shell, word) for word in words))
    return value.texts[0].replace(_QUOTE, '"')


def _expand_unknown(shell: Shell, node: Node) -> Value:
    return blend(evaluate(shell, child) for child in parts_of(node))


def _literal(_: Shell, node: Node) -> Value:
    return Value((re.sub(r"\\(.)", r"\1", text_of(node)),))


def _raw_string(_: Shell, node: Node) -> Value:
    return Value((text_of(node).removeprefix("$")[1:-1],))


def _expand_string(shell: Shell, node: Node) -> Value:
    # The text between expansions is cut from the source: the tree drops its line breaks.
    raw, parts, done = node.text or b"", [], 1
    for child in node.named_children:
        if child.type != "string_content":
            own = child.text or b""
            start = child.end_byte - node.start_byte - len(own.lstrip())
            parts += [_unescape(raw[done:start]), evaluate(shell, child)]
            done = child.end_byte - node.start_byte
    return concatenate([*parts, _unescape(raw[done:-1])])


def _unescape(raw: bytes) -> Value:
    return Value((re.sub(r'\\([$`"\\])|\\\n', r"\1", raw.decode(errors="replace")),))


def _expand_concatenation(shell: Shell, node: Node) -> Value:
    return concatenate(evaluate(shell, child) for child in node.children)


def _expand_array(shell: Shell, node: Node) -> Value:
    return concatenate((evaluate_split(shell, child) for child in parts_of(node)), GAP)


def _run_substitution(shell: Shell, node: Node) -> Value:
    printed = []

    def run() -> None:
        shell.state.set("-output", Value())
        shell.run_in_frame("subshell", lambda: shell.run(*parts_of(node)))
        printed.append(shell.state.get("-output"))

    shell.state.attempt(run)
    return Value(printed[0].texts)


def _look_up(shell: Shell, node: Node) -> tuple[str, Value]:
    """Look up `X`, `X[index]`, `1` or `@`."""
    base, *index = parts_of(node) if node.type == "subscript" else [node]
    name = text_of(base).strip()
    if name == "BASH_SOURCE":
        return name, Value((str(shell.source.file),))
    if name.isdecimal() and int(name):
        lists = shell.state.get("@").texts
        return name, Value(distinct(_argument(text, int(name)) for text in lists))
    value = shell.expand("@" if name == "*" else name, shell.source.place(node))
    if index and text_of(index[0]) not in ("@", "*"):
        items = distinct(item for text in value.texts for item in text.split(GAP))
        key = evaluate if "keyed" in shell.state.get(f"{name}[]").texts else evaluate_arithmetic
        value = Value(items, blend([value, *(key(shell, part) for part in index)]).origins)
    return name, value


def _argument(arguments: str, number: int) -> str:
    words = split(arguments)
    if number <= len(words):
        return words[number - 1]
    return HOLE if HOLE in arguments else ""


def _expand_parameter(shell: Shell, node: Node) -> Value:
    children = [child for child in node.children if child.type not in ("$", "${", "}")]
    prefix = children.pop(0).type if children[1:] and children[0].type in ("!", "#") else ""
    if not children:
        return Value()
    target, *rest = children
    operator = rest[0].type if rest else ""
    if prefix == "!" and operator in ("*", "@"):
        return Value()
    name, value = _look_up(shell, target)
    if prefix == "!" and target.type != "subscript":
        shell.depend_on_texts()
        shell.note_cut("".join(value.texts), shell.source.place(node))
        names = [text for text in value.texts if NAME.fullmatch(text)]
        value = blend([value, *(shell.expand(n, shell.source.place(node)) for n in names)])
    elif prefix:
        value = blend([value])
    return _apply_operator(shell, name, value, rest) if rest else value


def _apply_operator(shell: Shell, name: str, value: Value, nodes: list[Node]) -> Value:
    """Apply what follows the name in `${name...}`."""
    operator, operands = nodes[0].type, [node for node in nodes[1:] if node.is_named]
    if operator == ":":
        return blend([value, *(evaluate_arithmetic(shell, operand) for operand in operands)])
    if trim := _TRIMS.get("".join(map(text_of, nodes))):
        return value._replace(texts=distinct(map(trim, value.texts)))
    other = concatenate(_expand_operand(shell, operand) for operand in operands)
    result = blend([value, other])
    if operator in (":-", "-", ":=", "="):
        unset = any(text in ("", HOLE, CUT) for text in value.texts)
        texts = [*(other.texts if unset else ()), *filter(None, value.texts)]
        result = result._replace(texts=distinct(texts))
    elif operator in (":+", "+"):
        result = result._replace(texts=distinct([*other.texts, ""]))
    elif operator in (":?", "?"):
        result = shell.use(result._replace(texts=value.texts))
    if operator in (":=", "="):
        shell.assign(name, result, shell.source.place(nodes[0]))
    return result


def _expand_operand(shell: Shell, node: Node) -> Value:
    outer = node.parent and node.parent.parent
    if node.type == "raw_string" and outer and outer.type == "string":
        return _expand_pattern(shell, node)  # single quotes are plain characters there
    return evaluate(shell, node)


def _expand_pattern(shell: Shell, node: Node) -> Value:
    """Expand a pattern, which the grammar leaves as one token, variables and all."""
    names = re.findall(rf"(?<!\\)\$\{{?({NAME.pattern})", text_of(node))
    return blend(shell.expand(name, shell.source.place(node)) for name in names)


_WORDS: Mapping[str, Callable[[Shell, Node], Value]] = {
    **dict.fromkeys(("word", "number", "variable_name", "$", "=", "=="), _literal),
    **dict.fromkeys(("raw_string", "ansi_c_string"), _raw_string),
    **dict.fromkeys(("concatenation", "command_name"), _expand_concatenation),
    **dict.fromkeys(("simple_expansion", "expansion"), _expand_parameter),
    **dict.fromkeys(("command_substitution", "process_substitution"), _run_substitution),
    **dict.fromkeys(("regex", "extglob_pattern"), _expand_pattern),
    "string": _expand_string,
    "array": _expand_array,
    "arithmetic_expansion": evaluate_arithmetic,
}
