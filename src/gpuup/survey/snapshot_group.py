"""Several saved machines as one: a GPU of each kind, under the oldest driver and system among them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuup.catalog.vendors import vendor_record
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.text import in_words, version_numbers
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.snapshot import Snapshot
from gpuup.survey.snapshot_file import load_snapshot

_MOST_NAMED = 4


def snapshot_files(places: Iterable[Path]) -> tuple[Path, ...]:
    """Return these files, and the JSON files in these folders."""
    files: list[Path] = []
    for place in places:
        found = sorted(place.glob("[!.]*.json")) if place.is_dir() else [place]
        if not found:
            hint = "Save one on each kind of node with `gpuup snapshot -o NODE.json`."
            raise InputError(f"--from {place} holds no snapshot", hint=hint)
        files += found
    return tuple(dict.fromkeys(files))


def kinds_of(paths: Sequence[Path]) -> dict[str, dict[Path, Snapshot]]:
    """Return the machines by vendor and processor, which no build can span. Nodes with no GPU run any build."""
    nodes = {path: load_snapshot(path) for path in paths}
    has_gpus = any(map(_gpus_of, nodes.values()))
    kinds: dict[str, dict[Path, Snapshot]] = {}
    for path, node in nodes.items():
        if _gpus_of(node) or not has_gpus:
            makers = in_words(sorted({vendor_record(gpu.vendor).title for gpu in _gpus_of(node)})) or "no"
            kinds.setdefault(f"{makers} GPUs on {node.host.architecture}", {})[path] = node
    return kinds


def load_group(paths: Sequence[Path]) -> Snapshot:
    """Return the machine whose builds serve all of these. Raise if some of them cannot share one."""
    kinds = kinds_of(paths)
    if len(kinds) > 1:
        raise apart({kind: _names(nodes) for kind, nodes in kinds.items()})
    (nodes,) = kinds.values()
    machines = list(nodes.values())
    base = min(machines, key=lambda node: _age(node.nvidia_version))
    features = set.intersection(*(set(node.host.cpu_features) for node in machines))
    glibc = min((node.host.glibc for node in machines), key=_age)
    host = replace(base.host, glibc=glibc, cpu_features=tuple(sorted(features)))
    toolkits = tuple(each for each in base.toolkits if all(each in node.toolkits for node in machines))
    by_target = {gpu.target: gpu for node in machines for gpu in _gpus_of(node)}
    gpus = tuple(
        replace(
            gpu,
            index=index,
            runtime_index=index,
            kfd_node=None,
            uuid=None,
            integrated=False,
            name=f"{gpu.name} of {_names(path for path in nodes if target in _targets_of(nodes[path]))}",
        )
        for index, (target, gpu) in enumerate(by_target.items())
    )
    is_uniform = len({tuple(gpu.target for gpu in node.gpus) for node in machines}) == 1
    # Nodes that are alike keep their GPUs' numbers, to which stored settings may refer.
    gpus = base.gpus if is_uniform else gpus
    return replace(base, gpus=gpus, host=host, toolkits=toolkits, variables={}, environment=None)


def apart(groups: Mapping[str, str]) -> GpuupError:
    """Return the error for nodes that cannot share a build. `groups` holds their names, by what sets them apart."""
    return GpuupError(
        f"no one build serves both {' and '.join(groups.values())}",
        details=[f"{nodes}: {kind}" for kind, nodes in groups.items()],
        hint="Give each group an environment of its own. One lock can hold them all: run `gpuup lock --from` for each.",
        code="nodes-differ",
    )


def nodes_with(paths: Sequence[Path], targets: Iterable[str]) -> str:
    wanted = set(targets)
    return _names(path for path in paths if wanted & _targets_of(load_snapshot(path)))


def _gpus_of(node: Snapshot) -> list[Gpu]:
    return [gpu for gpu in node.gpus if not gpu.integrated] or list(node.gpus)


def _targets_of(node: Snapshot) -> set[str | None]:
    return {gpu.target for gpu in _gpus_of(node)}


def _age(version: str | None) -> tuple[bool, tuple[int, ...]]:
    """An unknown version sorts after all known ones."""
    return version is None, version_numbers(version or "")


def _names(paths: Iterable[Path]) -> str:
    names = [path.stem for path in paths]
    more = [f"{len(names) - _MOST_NAMED} more"] if names[_MOST_NAMED:] else []
    return ", ".join([*names[:_MOST_NAMED], *more])
