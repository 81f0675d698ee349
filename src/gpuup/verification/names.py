"""Which packages a verification is of."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from gpuup.catalog.packages import frameworks, package_called, package_provided_by
from gpuup.support.dialog import SILENT, Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.survey.environment.facts import Environment
from gpuup.survey.environment.interpreter import installed_frameworks
from gpuup.survey.snapshot import Snapshot
from gpuup.verification.addons import addons_to_verify, describe_unlisted


def packages_to_verify(
    named: Sequence[str], snapshot: Snapshot, dialog: Dialog = SILENT, *, cpu: bool = False
) -> list[str]:
    """Return those named, each once, or else the installed frameworks and the add-ons that should use the GPU."""
    environment = snapshot.environment
    found = list(dict.fromkeys(_package_named(text, environment) for text in named))
    if not found and environment:
        found = [*installed_frameworks(environment), *([] if cpu else addons_to_verify(snapshot, dialog))]
    if not found:
        raise GpuupError(
            f"no framework is installed in {environment.prefix if environment else 'the environment'}",
            hint="Name another environment with --env, or install one: `gpuup install torch`.",
        )
    return found


def _package_named(text: str, environment: Environment | None) -> str:
    """Return the name of the package, of its interface, or of the environment's extension that a user means."""
    word = canonicalize_name(text)
    package = package_called(word) or package_provided_by(word)
    if package is None and describe_unlisted(word, environment):
        return word
    if package is None or package.proof is None:
        known = ", ".join(name for each in frameworks() if each.proof for name in (each.name, *each.interfaces))
        hint = f"Name one of {known}, a GPU package such as cupy, or an extension that is installed."
        raise InputError(f"{text!r} is not a framework that gpuup verifies", hint=hint)
    return word if word in package.interfaces else package.name
