"""Check that each native module's stub declares the names and parameters that its source has.

mypy's stubtest cannot see the parameters of a compiled constructor, so this reads the Cython.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from Cython.Compiler import Nodes
from Cython.Compiler.TreeFragment import parse_from_strings

NATIVE = Path(__file__).parents[1] / "src/bayescore/_native"

Members = Iterator[tuple[str, str]]


def signature(parameters: list[tuple[str, bool, bool]]) -> str:
    """Spell out a list of (name, is keyword-only, has a default)."""
    spelled = ("*" * keyword + name + "=..." * default for name, keyword, default in parameters)
    return f"({', '.join(spelled)})"


def declared_name(declarator: Any) -> str:
    return declared_name(declarator.base) if hasattr(declarator, "base") else declarator.name


def source_signature(arguments: list[Any]) -> str:
    # The parser takes the name of a parameter without a type for its type.
    return signature(
        [
            (declared_name(a.declarator) or a.base_type.name, a.kw_only, a.default is not None)
            for a in arguments
        ]
    )


def source_members(node: Any, prefix: str = "") -> Members:
    if isinstance(node, Nodes.StatListNode):
        for statement in node.stats:
            yield from source_members(statement, prefix)
    elif isinstance(node, Nodes.CClassDefNode | Nodes.PyClassDefNode):
        name = getattr(node, "class_name", None) or node.name
        yield name, "a class"
        yield from source_members(node.body, f"{name}.")
    elif isinstance(node, Nodes.DefNode) and node.name != "__dealloc__":
        decorators = [getattr(d.decorator, "name", "") for d in node.decorators or ()]
        kind = "a value" if "property" in decorators else source_signature(node.args)
        yield prefix + node.name.replace("__cinit__", "__init__"), kind
    elif isinstance(node, Nodes.CFuncDefNode) and node.overridable:
        yield prefix + declared_name(node.declarator), source_signature(node.declarator.args)
    elif isinstance(node, Nodes.CVarDefNode) and node.visibility in ("public", "readonly"):
        for declarator in node.declarators:
            yield prefix + declared_name(declarator), "a value"
    elif isinstance(node, Nodes.SingleAssignmentNode) and node.lhs.is_name:
        yield prefix + node.lhs.name, "a value"


def stub_members(body: list[ast.stmt], prefix: str = "") -> Members:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield node.name, "a class"
            yield from stub_members(node.body, f"{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            given = node.args
            required = len(given.args) - len(given.defaults)
            parameters = [(a.arg, False, i >= required) for i, a in enumerate(given.args)]
            for a, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
                parameters.append((a.arg, True, default is not None))
            decorators = [ast.unparse(decorator) for decorator in node.decorator_list]
            kind = "a value" if "property" in decorators else signature(parameters)
            yield prefix + node.name, kind
        elif isinstance(node, ast.AnnAssign):
            yield prefix + ast.unparse(node.target), "a value"


def may_be_left_out(name: str, source: dict[str, str], stub: dict[str, str]) -> bool:
    """A stub has every public function. It need not have the module's own values and classes."""
    owner, _, member = name.rpartition(".")
    private = re.match("_[^_]", member) or (owner and owner not in stub)
    return name not in stub and bool(private or source[name] in ("a value", "a class"))


def differences(path: Path) -> Iterator[str]:
    text = re.sub(r'(?m)^include "(.+)"', lambda m: (NATIVE / m[1]).read_text(), path.read_text())
    source = dict(source_members(parse_from_strings(path.stem, text).body))
    stub = dict(stub_members(ast.parse(path.with_suffix(".pyi").read_text()).body))
    for name in sorted(source.keys() | stub.keys()):
        if source.get(name) != stub.get(name) and not may_be_left_out(name, source, stub):
            yield (
                f"{path.stem}.{name} is {source.get(name, 'absent')} in the source "
                f"and {stub.get(name, 'absent')} in the stub"
            )


if __name__ == "__main__":
    found = [line for path in sorted(NATIVE.glob("*.pyx")) for line in differences(path)]
    sys.exit("\n".join(found) or 0)
