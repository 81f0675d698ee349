"""Checks of the regular expressions and templates in a user's catalog entry, which types alone cannot make."""

import re
from collections.abc import Iterable
from typing import Protocol, runtime_checkable


@runtime_checkable
class _Checked(Protocol):
    def check(self) -> None:
        """Raise ValueError for a field that would fail when it is used. Tests do this for the bundled entries."""


def check_entries(entries: Iterable[object]) -> None:
    for entry in entries:
        if isinstance(entry, _Checked):
            entry.check()


def check_patterns(*patterns: str | None) -> None:
    for pattern in filter(None, patterns):
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error


def check_templates(templates: Iterable[str | None], *names: str) -> None:
    """Raise ValueError unless each template can be filled from values of these names."""
    for template in filter(None, templates):
        try:
            template.format(**dict.fromkeys(names, "0"))
        except (LookupError, ValueError, AttributeError, TypeError) as error:
            known = ", ".join(f"{{{name}}}" for name in names)
            raise ValueError(f"{template!r} may hold only {known} in braces") from error
