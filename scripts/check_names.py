#!/usr/bin/env python3
"""Fails if shared code compares a vendor's or a framework's name, or keeps a table that could lack a vendor.

What differs by vendor or framework belongs in the catalog, or in a module that is named after it and picked by one
table. A line that cannot follow this rule ends in `# names: REASON`, and only a few may.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from gpuup.catalog.packages import frameworks
from gpuup.catalog.vendors import vendors

SOURCE = Path(__file__).parents[1] / "src" / "gpuup"
MOST_EXCEPTIONS = 5
EXCEPTION_MARK = "# names: "
_COMPARING_METHODS = ("startswith", "endswith")


def foreign_names(path: str) -> set[str]:
    """Return the names of the vendors and frameworks that this module is not named after.

    A vendor's names include its platform and drivers, and a framework's its interfaces.
    """
    owners = [{vendor.name, vendor.platform, *vendor.kernel_drivers} for vendor in vendors()]
    owners += [{package.name, *package.interfaces} for package in frameworks()]
    return {name for names in owners if names.isdisjoint(re.split(r"[/_.]", path)) for name in names}


def compared_names(source: str, names: set[str]) -> Iterator[tuple[int, str]]:
    """Yield the line and the name of each comparison with one of `names`, also through a module's constant.

    A prefix such as "nvidia-" or "CUDA_" counts as the name.
    """
    tree = ast.parse(source)
    constants = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def literals(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Name) and node.id in constants:
            yield from literals(constants[node.id])
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value.strip("-_").lower()
        elif isinstance(node, ast.Tuple | ast.List | ast.Set):
            for element in node.elts:
                yield from literals(element)

    for node in ast.walk(tree):
        for operand in _operands(node):
            yield from ((operand.lineno, name) for name in literals(operand) if name in names)


def plain_tables(source: str, names: set[str]) -> Iterator[tuple[int, str]]:
    """Yield the line and the first key of each dictionary that has several of `names` as keys and is no `ByVendor`."""
    nodes = list(ast.walk(ast.parse(source)))
    calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("ByVendor"))
    tables = {argument for call in calls for argument in call.args}
    for node in nodes:
        if isinstance(node, ast.Dict) and node not in tables:
            keys = [str(key.value) for key in node.keys if isinstance(key, ast.Constant) and key.value in names]
            if len(keys) > 1:
                yield node.lineno, keys[0]


def partial_tables(source: str, names: set[str]) -> Iterator[tuple[int, str]]:
    """Yield the line of each dictionary that has several of `names` as keys, with each name that it lacks."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Dict):
            keys = {key.value for key in node.keys if isinstance(key, ast.Constant)}
            if len(keys & names) > 1:
                yield from ((node.lineno, name) for name in sorted(names - keys))


def _faults_in(path: Path) -> Iterator[tuple[int, str]]:
    source, makers = path.read_text(), {vendor.name for vendor in vendors()}
    for line, name in compared_names(source, foreign_names(str(path.relative_to(SOURCE)))):
        yield line, f"compares {name!r}"
    if SOURCE / "probes" in path.parents:  # They cannot import ByVendor.
        for names in (makers, {vendor.platform for vendor in vendors()}):
            yield from ((line, f"the table lacks {name!r}") for line, name in partial_tables(source, names))
    else:
        yield from ((line, f"the table with {name!r} is no ByVendor") for line, name in plain_tables(source, makers))


def _operands(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.MatchValue):
        return [node.value]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _COMPARING_METHODS:
        return node.args
    return []


def main() -> int:
    faults, exceptions = [], []
    for path in sorted(SOURCE.rglob("*.py")):
        # Several names on one line are one fault.
        for line, fault in dict(sorted(_faults_in(path))).items():
            is_excepted = EXCEPTION_MARK in path.read_text().splitlines()[line - 1]
            (exceptions if is_excepted else faults).append(f"{path.relative_to(SOURCE)}:{line}: {fault}")
    if len(exceptions) > MOST_EXCEPTIONS:
        faults += [f"{exception}, and at most {MOST_EXCEPTIONS} exceptions are allowed" for exception in exceptions]
    print("\n".join(faults) or f"No names in shared code, with {len(exceptions)} stated exceptions.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
