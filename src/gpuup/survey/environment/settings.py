"""An environment's stored settings, and the cards that they were worked out for."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from gpuup.support import stored

# It lies in site-packages, so that it lives and dies with the packages that it describes.
SETTINGS_FILE = "gpuup-settings.json"
SETTINGS_VERSION = 2
HOOK = "_gpuup_settings"
# These are the SHA-256 digests of the hooks that earlier releases wrote.
_OLD_HOOKS = ("df241db61cb8b14e20f9c4c9b24391b32de9a89e89b729937e8bbcf1022c3d94",)


class RecordedCard(Struct, frozen=True, kw_only=True):
    """A GPU, in the terms by which the start-up hook can know it again."""

    vendor: str
    name: str
    target: str | None = None
    uuid: str | None = None
    node: int | None = None  # The kernel driver's number for it, which a per-GPU override names.
    integrated: bool = False
    parent_uuid: str | None = None  # It names the card of which this GPU is a partition.
    pci_address: str | None = None
    pci_id: str | None = None


class Settings(Struct, frozen=True, kw_only=True):
    """What every program started from an environment gets. A variable that is already set is left alone."""

    variables: dict[str, str] = {}
    # These go first on LD_LIBRARY_PATH. Here and below, a relative path starts at site-packages.
    library_folders: tuple[str, ...] = ()
    # For a top-level module, glob patterns of the libraries that are loaded just before it is imported.
    preload: dict[str, tuple[str, ...]] = {}
    # For a framework, its packages and their versions when it last passed verification.
    verified: dict[str, dict[str, str]] = {}
    # The frameworks for which the user said --cpu. Only they pass on the CPU beside a GPU.
    on_cpu: tuple[str, ...] = ()
    # The machine's GPUs in their runtime's order, to which the overrides and GPU numbers in `variables` refer.
    # It is empty for an environment that was not set up for a GPU, and None if its GPUs were not recorded.
    cards: tuple[RecordedCard, ...] | None = ()
    cpu: bool = False  # All of its builds are CPU builds, by the user's wish or for lack of a GPU.

    def is_for_cpu(self, framework: str | None) -> bool:
        return framework in self.on_cpu

    def needs_gpu(self, framework: str) -> bool:
        return self.cards != () and not self.is_for_cpu(framework)


def read_settings(site_packages: str | Path) -> Settings | None:
    path = Path(site_packages, SETTINGS_FILE)
    if not os.path.exists(path):
        return None
    hint = "Delete that file, then run `gpuup doctor --fix` to work the settings out again."
    return stored.load(
        path, Settings, "the settings file", version=SETTINGS_VERSION, hint=hint, migrate=_from_version_1
    )


def has_old_hook(site_packages: str | Path) -> bool:
    """Return whether the start-up hook is an earlier release's, unedited, which applies its settings to any card."""
    import hashlib

    path = Path(site_packages, f"{HOOK}.py")
    return os.access(path, os.R_OK) and hashlib.sha256(path.read_bytes()).hexdigest() in _OLD_HOOKS


def _from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    return {**document, "cards": () if document.get("cpu") else None}
