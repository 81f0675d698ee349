"""Plans what a distribution offers (a driver, a kernel, firmware), with all that must come before its packages."""

import re

from gpuup.catalog.systems import Offer
from gpuup.host.draft import Draft
from gpuup.host.repositories import add_repository
from gpuup.host.steps import EnableDebianArchive, RootCommand


def take_offer(draft: Draft, title: str, reason: str, offer: Offer, *, replaces: bool = False) -> None:
    """Installs the offer's packages and what comes before them.

    What it `replaces` may have the same names, in another version.
    """
    present = [package for package in draft.filled(offer.packages) if package in draft.facts.packages]
    if not replaces and all(map(draft.has, draft.filled(offer.packages))):
        return
    prepare_offer(draft, offer, replaces=replaces)
    if replaces and present and draft.manager == "dnf" and not offer.stream:
        command = ("dnf", "distro-sync", "-y", "--allowerasing", *present)
        why = "`dnf install` never goes back to an older version."
        draft.steps.append(RootCommand(title="Move to that branch", reason=why, command=command))
    draft.install(title, reason, offer.packages, replaces=replaces, upgrades=replaces)


def prepare_offer(draft: Draft, offer: Offer, *, replaces: bool = False) -> None:
    assert draft.system is not None
    for name in offer.repositories:
        add_repository(draft, name)
    codename = draft.system.codename
    if offer.backports:
        reason = "The release's own packages are too old."
        draft.steps.append(EnableDebianArchive(title="Enable Debian's backports", reason=reason, codename=codename))
    if not all(re.search(rf"\s{name}(\s|$)", draft.facts.sources) for name in offer.components):
        title, reason = (
            f"Enable Debian's {', '.join(offer.components)}",
            "The packages, or what they depend on, are in that part of the archive.",
        )
        draft.steps.append(
            EnableDebianArchive(title=title, reason=reason, codename=codename, components=offer.components)
        )
    reason = "It has to be settled before the packages are chosen."
    draft.install("Choose the driver's branch", reason, offer.first, replaces=replaces)
    verb = ("switch-to", "--allowerasing") if replaces else ("enable",)
    if command := ("dnf", "module", *verb, "-y", offer.stream) if offer.stream else offer.command:
        draft.steps.append(RootCommand(title="Choose the driver's branch", reason=reason, command=command))
