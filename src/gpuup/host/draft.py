"""A host plan in the making: what the parts that plan for each vendor add their steps to."""

import re
import shlex
from collections.abc import Iterable, Sequence

from gpuup.catalog.systems import MANAGERS, System
from gpuup.catalog.terms import Severity
from gpuup.host.facts import HostFacts
from gpuup.host.plan import Advice, Due, HostOrder
from gpuup.host.steps import HostStep, InstallSystemPackages
from gpuup.support.text import version_numbers
from gpuup.survey.snapshot import Snapshot

_PLAIN = re.compile(r"[A-Za-z0-9][\w.+~-]*")
_REBUILD_INITRAMFS = {
    "apt": ("update-initramfs", "-u"),
    "dnf": ("dracut", "--force"),
    "pacman": ("sh", "-c", "mkinitcpio -P || dracut --force --regenerate-all"),
}


class Draft:
    def __init__(self, snapshot: Snapshot, facts: HostFacts, order: HostOrder, system: System | None) -> None:
        self.snapshot, self.host, self.facts, self.order, self.system = snapshot, snapshot.host, facts, order, system
        self.manager = MANAGERS[system.family] if system else None
        self.steps: list[HostStep] = []
        self.advice: list[Advice] = []
        self.later: list[str] = []
        self.due: Due | None = None
        self.changes_kernel = False
        self.planned: set[str] = set()

    @property
    def sudo(self) -> tuple[str, ...]:
        return () if self.host.is_root else ("sudo",)

    @property
    def kernel(self) -> str:
        """The running release, or else the one that the distribution comes with."""
        return self.host.kernel or (self.system.kernel if self.system else "")

    @property
    def rebuild_initramfs(self) -> tuple[str, ...]:
        return _REBUILD_INITRAMFS[self.manager or "dnf"]

    @property
    def is_blocked(self) -> bool:
        return any(advice.severity == "error" for advice in self.advice)

    def say(self, severity: Severity, text: str, *commands: str | Sequence[str]) -> None:
        lines = tuple(command if isinstance(command, str) else shlex.join(command) for command in commands)
        if (advice := Advice(severity=severity, text=text, commands=lines)) not in self.advice:
            self.advice.append(advice)

    def gpuup(self, *words: str) -> tuple[str, ...]:
        """A command for the same machine."""
        system = ("--for-os", self.order.system) if self.order.system and words[0] == "host" else ()
        return ("gpuup", *words, *self.order.machine_words, *system)

    def needs(self, due: Due) -> None:
        self.due = self.due if self.due == "reboot" else due

    def has(self, package: str) -> bool:
        return any(name in self.facts.packages or name in self.planned for name in package.split("|"))

    def filled(self, texts: Iterable[str], **more: str) -> list[str]:
        """With the machine's values. What needs a value that is unknown is left out."""
        values = {name: value for name, value in {**self._values(), **more}.items() if _PLAIN.fullmatch(value)}
        known = (
            "|".join(part for part in text.split("|") if set(re.findall(r"\{(\w+)\}", part)) <= values.keys())
            for text in texts
        )
        return list(dict.fromkeys(re.sub(r"\{(\w+)\}", lambda found: values[found[1]], text) for text in known if text))

    def install(
        self,
        title: str,
        reason: str,
        packages: Iterable[str],
        *options: str,
        replaces: bool = False,
        upgrades: bool = False,
    ) -> None:
        """Add a step for the packages that are missing. With `upgrades`, those that are installed count as missing."""
        assert self.manager is not None
        missing = tuple(package for package in self.filled(packages) if upgrades or not self.has(package))
        if missing:
            self.planned.update(name for package in missing for name in package.split("|"))
            step = InstallSystemPackages(
                title=title,
                reason=reason,
                manager=self.manager,
                packages=missing,
                options=options,
                may_remove=replaces,
                lists_are_fresh=any(isinstance(last, InstallSystemPackages) for last in self.steps[-1:]),
            )
            self.steps.append(step)

    def _values(self) -> dict[str, str]:
        if self.system is None:
            return {}
        is_arm = self.host.architecture == "aarch64"
        own_numbers = self.system.family in ("rhel", "fedora") and self.host.distribution_version
        numbers = version_numbers(own_numbers or self.system.version)
        version = ".".join(map(str, numbers[:2]))
        usual_flavours = {"ubuntu": "generic", "debian": "arm64" if is_arm else "amd64", "arch": "linux"}
        return {
            "version": version,
            "major": version.partition(".")[0],
            "kernel": self.host.kernel or "",
            "flavour": self.facts.kernel_flavour or usual_flavours.get(self.system.family, ""),
            "tag": self.system.tag,
            "suite": self.system.suite.replace("{version}", version),
            "nvidia_arch": "sbsa" if is_arm else "x86_64",
        }
