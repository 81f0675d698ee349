"""The compiled code in an environment. It is the same whatever the GPUs, so it can be read while a driver wakes."""

from collections.abc import Collection

from gpuup.binaries.collector import AlreadyRead
from gpuup.binaries.installed import scan_framework
from gpuup.binaries.inventory import Inventory
from gpuup.catalog.terms import Framework
from gpuup.survey.environment.addons import installed_addons
from gpuup.survey.environment.facts import Environment
from gpuup.survey.environment.interpreter import installed_frameworks


class InstalledCode:
    """Reads each file once, and so holds only until the environment changes."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._files: AlreadyRead = {}  # Frameworks use the same libraries of the vendor's.
        self._inventories: dict[tuple[Framework, tuple[str, ...]], Inventory] = {}
        self.addons = installed_addons(environment)

    def read_ahead(self, frameworks: Collection[Framework] | None) -> None:
        """Read the installed frameworks, or those named, before they are asked for."""
        for framework in installed_frameworks(self._environment):
            if frameworks is None or framework in frameworks:
                self.inventory(framework)

    def inventory(self, framework: Framework, also: tuple[str, ...] = ()) -> Inventory:
        """Return the framework's GPU code, with that of the libraries in `also`, which lie outside its packages."""
        if (framework, also) not in self._inventories:
            self._inventories[framework, also] = scan_framework(
                self._environment.site_packages, framework, also=also, already_read=self._files
            )
        return self._inventories[framework, also]
