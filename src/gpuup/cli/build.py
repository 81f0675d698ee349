"""`gpuup build`."""

from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from gpuup.cli.engine_options import engine_options
from gpuup.cli.options import PATH, environment_options, machine_options, terminal_options
from gpuup.container.engine import check_image, check_tag
from gpuup.report.terminal import Terminal
from gpuup.support.errors import InputError


class _WithUpstreamArguments(click.Command):
    """click would take what follows `--` for more recipes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["upstream_arguments"] = tuple(args[end + 1 :])
        return rest


@click.command("build", cls=_WithUpstreamArguments, short_help="Build a framework or a ROCm library from source.")
@click.argument("recipes", nargs=-1, metavar="RECIPE... [-- ARGUMENT...]")
@click.option(
    "-o", "--output", type=PATH, default="gpuup-build", metavar="DIR", help="Build here [default: gpuup-build]."
)
@click.option(
    "--source", "sources", multiple=True, metavar="[RECIPE=]DIR|URL", help="Build this tree or git repository."
)
@click.option("--ref", "refs", multiple=True, metavar="[RECIPE=]REF", help="Build this tag, branch or commit.")
@click.option("--patch", "patches", multiple=True, metavar="[RECIPE=]FILE", help="Apply this patch. Repeatable.")
@machine_options()
@click.option("--cpu", is_flag=True, help="Build without a GPU, where the recipe can.")
@click.option("--toolkit", type=PATH, metavar="DIR", help="Use this ROCm or CUDA installation.")
@click.option("--march", metavar="CPU", help="Compile for this CPU, as the compiler's -march names it.")
@click.option("-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Compilers at a time [default: by memory].")
@click.option("--test", is_flag=True, help="Run upstream's tests, and group their failures by cause.")
@click.option("--install", is_flag=True, help="Install the artefacts in an environment, and verify them.")
@environment_options(creates=True)
@click.option("--in-container", is_flag=True, help="Build in a development image with a ROCm that suits.")
@click.option("--image", metavar="IMAGE", help="Build in this image, based on Debian or Ubuntu.")
@click.option("--tag", metavar="NAME", help="Build in a container, and finish as a runnable image of this name.")
@engine_options()
@click.option("--dry-run", is_flag=True, help="Print the steps and preflight's findings, and change nothing.")
@click.option("--preflight", is_flag=True, help="Only check that the build can start.")
@click.option("--ignore", multiple=True, metavar="CAUSE", help="Go on despite findings of this cause. Repeatable.")
@click.option("--list", "only_list", is_flag=True, help="List the recipes, and how far each has been run.")
@terminal_options(asks=True)
def command(
    recipes: tuple[str, ...],
    sources: tuple[str, ...],
    refs: tuple[str, ...],
    patches: tuple[str, ...],
    in_container: bool,
    image: str | None,
    tag: str | None,
    dry_run: bool,
    preflight: bool,
    only_list: bool,
    upstream_arguments: tuple[str, ...],
    terminal: Terminal,
    **fields_of_order: Any,
) -> int:
    """Build from source for this machine's GPUs, or for those of --for-gpu.

    --list shows the recipes, among them torch, jax, llama.cpp, and cmake for any HIP or CUDA project. Each recipe of a
    chain is built against those before it. An option without RECIPE=, and the arguments after --, go to the last. A
    build that was stopped goes on when the same command is run again.

    \b
    Examples:
      gpuup build torch --for-gpu gfx1010 --install
      gpuup build rocblas libtorch --for-gpu "RX 470" --dry-run
      gpuup build rocblas torch --for-gpu gfx803 --tag localhost/torch
      gpuup build migraphx --for-gpu gfx906 --test
      gpuup build cmake --source . -- -DWITH_EXAMPLES=OFF
    """
    from gpuup.build.builder import build
    from gpuup.build.order import BuildOrder, items_of
    from gpuup.catalog.recipes import recipes as all_recipes
    from gpuup.report.build import render_build, render_recipes
    from gpuup.report.output import build_list
    from gpuup.report.output.build import output_of

    if dry_run and preflight:
        raise InputError("--dry-run and --preflight exclude each other", hint="Pick one.")
    if only_list:
        _refuse_what_list_ignores(click.get_current_context())
        terminal.show([recipe for _, recipe in sorted(all_recipes().items())], render_recipes, build_list.output_of)
        return 0
    if not recipes:
        raise InputError("no recipe is named", hint="Name one, as in `gpuup build torch`. --list shows them.")
    order = BuildOrder(
        items=items_of([name.lower() for name in recipes], sources, refs, patches),
        in_container=in_container or bool(image or tag),
        image=image and check_image(image),
        tag=tag and check_tag(tag),
        arguments=upstream_arguments,
        **fields_of_order,
    )
    result = build(order, terminal, "plan" if dry_run else "preflight" if preflight else "all")
    terminal.show(result, partial(render_build, verbose=terminal.verbose), output_of)
    return 0 if result.ok else 1


def _refuse_what_list_ignores(context: click.Context) -> None:
    if context.params["recipes"] or context.params["upstream_arguments"]:
        raise InputError("--list takes no recipe and no arguments", hint="Leave out either them or --list.")
    for parameter in context.command.params:
        is_given = context.get_parameter_source(str(parameter.name)) is ParameterSource.COMMANDLINE
        if is_given and parameter.name not in ("only_list", "as_json", "verbose"):
            raise InputError(f"{parameter.opts[-1]} has no effect on --list", hint="Leave one of them out.")
