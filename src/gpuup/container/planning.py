"""Asks the planner, for this machine's GPUs and the image's system."""

import shlex
from pathlib import Path

from msgspec.structs import replace

from gpuup.catalog.images import Image, images
from gpuup.catalog.vendors import visibility_variables
from gpuup.container.base import USUAL_GLIBC, Base, python_base
from gpuup.container.containerfile import HOME
from gpuup.container.devices import SUPPORT
from gpuup.container.order import ImageOrder
from gpuup.install.destination import new_destination
from gpuup.install.job import Job, with_request
from gpuup.install.planning import choose_builds
from gpuup.planner.plan import Plan
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.text import version_numbers
from gpuup.survey.environment.interpreter import OBTAINABLE_PYTHONS
from gpuup.survey.look import take_snapshot

ENVIRONMENT = f"{HOME}/env"


def plan_image(order: ImageOrder, base: Base | None, dialog: Dialog) -> Job:
    contents = order.contents
    host = take_snapshot(contents.machine)
    snapshot = replace(
        host,
        toolkits=base.toolkits if base else (),
        environment=None,
        # They choose among the GPUs. No other variable of this shell reaches a container.
        variables={name: value for name, value in host.variables.items() if name in visibility_variables()},
    )
    destination = new_destination(Path(ENVIRONMENT), contents.where.python_version)
    if not contents.where.python_version:
        pythons = dict.fromkeys((*(base.pythons if base else ()), *OBTAINABLE_PYTHONS))
        destination = replace(destination, pythons=tuple(pythons))
    job = with_request(Job(order=contents, destination=destination, snapshot=snapshot), dialog)
    job = choose_builds(on_base(job, base or python_base(job.destination.pythons[0])), dialog)
    if not job.plans[0].choices:
        raise InputError("none of these packages needs a framework", hint="Name one, as in `gpuup image build torch`.")
    return job


def choose(job: Job, order: ImageOrder, base: Base | None) -> tuple[Plan, Base]:
    """Return the best plan that an image can carry out, as a container plan, and what it is built on."""
    for plan in job.plans:
        if chosen := _base_for(plan, order, base):
            # A container gets only the chosen GPUs, so an index among the host's would hide them.
            env = {name: value for name, value in plan.env.items() if name not in visibility_variables()}
            env.pop("CUDA_DEVICE_ORDER", None)
            notes = (*plan.notes, *_notes(plan, chosen))
            on_host = tuple(command for command in plan.next_commands if command[1:2] == ("host",))
            changed = replace(plan, route="container", image=chosen.reference, env=env, notes=notes)
            return replace(changed, next_commands=on_host), chosen
    raise _refusal(job.plans, order)


def on_base(job: Job, base: Base) -> Job:
    """Return the job as the resolver needs it. Of glibc's releases, uv knows 2.17, 2.28 and 2.31 to 2.40."""
    host, minor = job.snapshot.host, version_numbers(base.glibc)[1]
    known = min(minor, 40) if minor >= 31 else 28 if minor >= 28 else 17
    snapshot = replace(job.snapshot, host=replace(host, glibc=base.glibc))
    return replace(job, snapshot=snapshot, platform=f"{host.architecture}-manylinux_2_{known}")


def _base_for(plan: Plan, order: ImageOrder, base: Base | None) -> Base | None:
    if plan.route == "wheels":
        own = SUPPORT[plan.vendor].base if plan.vendor else None
        return base or own or python_base(plan.python)
    if plan.route != "container" or order.base not in (None, plan.image):
        return None
    if plan.image is None:
        return python_base(plan.python, newest_glibc=True)
    image = ready_made(plan.image)
    if image and image.third_party and not (order.third_party or order.base):
        return None
    return base or Base(reference=plan.image, glibc=USUAL_GLIBC, pythons=(plan.python,), has_apt=bool(plan.packages))


def ready_made(reference: str | None) -> Image | None:
    return next((image for image in images() if image.reference == reference), None)


def _notes(plan: Plan, base: Base) -> list[str]:
    if base.is_assumed:
        return [f"{base.reference} is not here to look into, so glibc {base.glibc} is assumed. A build looks first."]
    if plan.python not in base.pythons:
        return [f"{base.reference} has no Python {plan.python}, so uv downloads one during the build."]
    return []


def _refusal(plans: tuple[Plan, ...], order: ImageOrder) -> GpuupError:
    served = " and ".join(plans[0].targets) or "this machine"
    builds = [shlex.join(plan.next_commands[-1]) for plan in plans if plan.route == "source"]
    other = next((plan for plan in plans if plan.route == "container"), None)
    if other and order.base:
        wanted = other.image or "a base with a newer glibc"
        return GpuupError(f"no build for {served} runs on {order.base}", hint=f"Leave out --base, to use {wanted}.")
    if other and (image := ready_made(other.image)):
        return GpuupError(
            f"only a third-party image serves {served}: {image.reference}, from {image.publisher}",
            hint="Add --third-party if you trust it." + (f" Or build from source: `{builds[0]}`" if builds else ""),
        )
    return GpuupError(f"no wheel and no image serves {served}", hint=f"Build from source: `{builds[0]}`")
