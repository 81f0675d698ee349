"""Walks the graph of packages by name."""

from collections.abc import Callable, Iterable


def reachable(names: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    """Return `names` and all that `following` leads to from them."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += following(name)
    return found
