"""The GPUs and the CPU that a build is for."""

from collections.abc import Sequence

from msgspec import Struct

from gpuup.build.cpu import allows_avx, common_march
from gpuup.build.order import BuildOrder
from gpuup.catalog.recipes import ANY_GPU, CPU, Recipe
from gpuup.catalog.recipes import recipes as all_recipes
from gpuup.catalog.targets import base_target
from gpuup.catalog.vendors import vendor_record
from gpuup.support.errors import GpuupError, InputError, NoGpuError
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.selection import select_gpus
from gpuup.survey.snapshot import Snapshot


class Goal(Struct, frozen=True, kw_only=True):
    platform: str
    gpus: tuple[Gpu, ...]
    targets: tuple[str, ...]
    march: str
    avx: bool


def goal_of(order: BuildOrder, recipes: Sequence[Recipe], machine: Snapshot, here: Snapshot) -> Goal:
    if machine.host.architecture != here.host.architecture and (order.machine.sysroot or order.machine.snapshot_file):
        raise GpuupError(
            f"the build is for {machine.host.architecture}, and this machine is {here.host.architecture}",
            hint="Run it on a machine of that architecture: the recipes do not cross-compile.",
        )
    serves_any = ANY_GPU in recipes[-1].platforms
    gpus = () if order.cpu or serves_any else _gpus(order, recipes, machine)
    platform = gpus[0].vendor if gpus else CPU if order.cpu else ANY_GPU
    if unfit := next((recipe for recipe in recipes if platform not in recipe.platforms), None):
        served = " and ".join(map(_platform_name, unfit.platforms))
        hint = "Name such a GPU with --for-gpu."
        if platform == ANY_GPU or ANY_GPU in unfit.platforms:
            hint = "`gpuup build --list` says what each recipe builds for."
        elif heirs := [name for name, other in all_recipes().items() if _is_portable_heir(other, unfit)]:
            hint = f"The recipe {heirs[0]} serves any GPU."
        elif unfit.framework:
            hint = (
                f"Install a binary release instead: `gpuup install {unfit.framework}{' --cpu' if order.cpu else ''}`."
            )
        raise InputError(f"the recipe {unfit.name} builds for {served}, not for {_platform_name(platform)}", hint=hint)
    march = order.march or common_march(here.host, machine.host)
    return Goal(
        platform=platform,
        gpus=gpus,
        targets=tuple(dict.fromkeys(base_target(gpu.target or "") for gpu in gpus)),
        march=march,
        avx=allows_avx(common_march(here.host, here.host) if march == "native" else march),
    )


def _is_portable_heir(recipe: Recipe, base: Recipe) -> bool:
    return recipe.extends == base.name and ANY_GPU in recipe.platforms


def _platform_name(platform: str) -> str:
    return {CPU: "the CPU", ANY_GPU: "any GPU"}.get(platform) or f"{vendor_record(platform).title} GPUs"


def _gpus(order: BuildOrder, recipes: Sequence[Recipe], machine: Snapshot) -> tuple[Gpu, ...]:
    """Return the GPUs to build for. A build may come before the driver, so those that no runtime sees count too."""
    selected = select_gpus(machine, order.machine.devices)
    if order.machine.for_gpus:
        selected = selected if order.machine.devices else machine.gpus
    elif not order.machine.devices:
        unseen = [gpu for gpu in machine.gpus if gpu.runtime_index is None and not gpu.integrated]
        selected = (*selected, *unseen) or machine.gpus
    gpus = tuple(gpu for gpu in selected if all(gpu.vendor in recipe.platforms for recipe in recipes)) or selected
    if not gpus:
        cpu = ", or pass --cpu" if all(CPU in recipe.platforms for recipe in recipes) else ""
        raise NoGpuError("there is no GPU to build for", hint=f'Name one, as in --for-gpu gfx906 or "RX 580"{cpu}.')
    if len(makers := sorted({vendor_record(gpu.vendor).title for gpu in gpus})) > 1:
        raise InputError(
            f"one build cannot serve both {' and '.join(makers)} GPUs",
            details=[f"{gpu.index}  {gpu.name}" for gpu in gpus],
            hint="Choose one vendor's with --device or --for-gpu.",
        )
    if unknown := next((gpu for gpu in gpus if not gpu.target), None):
        raise GpuupError(f"the target of {unknown.name} is not known", hint="Name it, as in --for-gpu gfx906.")
    return gpus
