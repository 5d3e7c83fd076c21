"""Short hashes of values and of source code, which are the same in every process."""

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any


def digest(*parts: Any) -> str:
    """A hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def definitions_hash(sources: Iterable[bytes]) -> str:
    """A hash of a user's modules, without comments, docstrings and layout. Runs store it."""
    return digest(sorted({statement for source in sources for statement in _statements(source)}))


def _statements(source: bytes) -> Iterator[str]:
    try:
        statements = ast.parse(source).body
    except SyntaxError:  # in the middle of an edit
        yield repr(source)
        return
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None) or ""
            if not module.startswith("wideattn"):  # these follow a definition that moves
                yield from (f"{module} {name.name} {name.asname}" for name in node.names)
        elif not _is_docstring(node):
            yield repr(_syntax(node))


def _syntax(node: Any) -> Any:
    """The tree as plain values. Empty fields differ between versions of Python, and are dropped."""
    if isinstance(node, list):
        return [_syntax(child) for child in node if not _is_docstring(child)]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _syntax(value) for name, value in ast.iter_fields(node)}
    return type(node).__name__, {k: v for k, v in fields.items() if v is not None and v != []}


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
