"""Puts the artefacts into an environment, and proves them there."""

import os
from pathlib import Path

from msgspec.structs import replace

from gpuup.build.expansion import Expansion, with_search_paths
from gpuup.build.manifest import load_manifest
from gpuup.build.plan import BuildPlan, RecipeJob
from gpuup.build.result import BuildResult
from gpuup.catalog.packages import package_record
from gpuup.install.local import environment_with_framework, install_wheels
from gpuup.support.dialog import Dialog
from gpuup.survey.environment.interpreter import find_environment
from gpuup.survey.look import take_snapshot
from gpuup.survey.snapshot import MachineChoice
from gpuup.verification.launch import PackageChecks
from gpuup.verification.verdict import Verdict, verdict_of


def check_destination(plan: BuildPlan) -> None:
    """Refuse now, and not after hours, to install libraries that nothing would use."""
    if plan.order.install and not any(
        job.recipe.framework or job.recipe.makes_wheels or job.recipe.install_with for job in plan.jobs
    ):
        environment_with_framework(plan.order.where)


def install_artefacts(plan: BuildPlan, result: BuildResult, dialog: Dialog) -> BuildResult:
    """Install and prove for this machine's GPUs, and return the result with its verdict."""
    order, manifest = plan.order, load_manifest(plan.jobs[-1].prefix)
    machine = MachineChoice(devices=order.machine.devices if plan.machine.origin == "live" else ())
    interface, prefix = cxx_library(plan)
    wheels = built_wheels(plan)
    if wheels or not interface:
        where = order.where
        if plan.python and not plan.python.has_environment and not where.python:
            where = replace(where, python_version=plan.python.version)
        # A module finds its own libraries by its RPATH.
        with_modules = [f"{job.prefix}/lib" for job in plan.jobs if job.recipe.module_folder]
        installation = install_wheels(
            wheels,
            where,
            dialog,
            requirements=companions(plan),
            variables=manifest.run_variables,
            library_folders=[
                path for path in manifest.run_paths.get("LD_LIBRARY_PATH", ()) if path not in with_modules
            ],
            machine=machine,
            cpu=order.cpu,
        )
        result = replace(result, installation=installation)
        if not installation.ok:
            is_unproven = installation.results and verdict_of(installation.results) is Verdict.NOT_PROVEN
            return replace(result, verdict=Verdict.NOT_PROVEN if is_unproven else Verdict.FAILED)
    if interface:
        snapshot = take_snapshot(machine, find_environment(replace(order.where, python_version=None)))
        variables = {**os.environ, **with_search_paths(manifest.run_variables, manifest.run_paths)}
        proof = PackageChecks(packages=(interface,), devices=machine.devices, cpu=order.cpu, libtorch=prefix)
        result = replace(result, results=proof.run(snapshot, variables, dialog))
    verdict = verdict_of(result.all_results)
    if verdict is Verdict.PROVEN and plan.goal.targets and not any(each.on_gpu for each in result.all_results):
        verdict = Verdict.NOT_PROVEN  # A pass on the CPU says nothing of a build for a GPU.
    return replace(result, verdict=verdict)


def cxx_library(plan: BuildPlan) -> tuple[str, Path | None]:
    """Return the name and the prefix of a framework that the chain builds for C++ programs, if there is one."""
    for job in plan.jobs:
        if job.recipe.framework and not job.recipe.is_importable:
            for interface in package_record(job.recipe.framework).interfaces:
                return interface, job.prefix
    return "", None


def importable(plan: BuildPlan) -> dict[str, RecipeJob]:
    """Return the Python frameworks that the chain builds."""
    return {job.recipe.framework: job for job in plan.jobs if job.recipe.framework and job.recipe.is_importable}


def proof_subjects(plan: BuildPlan) -> tuple[str, ...]:
    """Return the arguments by which `gpuup verify` proves what the chain builds."""
    interface, prefix = cxx_library(plan)
    return (*importable(plan), *([interface, f"--{interface}", str(prefix)] if interface else []))


def companions(plan: BuildPlan) -> list[str]:
    return [Expansion(plan, job).fill(text) for job in plan.jobs for text in job.recipe.install_with]


def built_wheels(plan: BuildPlan) -> list[Path]:
    """Return the wheels that the manifests list, and so none that the user has put beside them."""
    paths = ((job.prefix, artefact.path) for job in plan.jobs for artefact in load_manifest(job.prefix).artefacts)
    return [prefix / name for prefix, name in paths if name.endswith(".whl") and "/" not in name]
