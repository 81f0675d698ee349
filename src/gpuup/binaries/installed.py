"""The GPU code of one installed framework, with that of the vendor's packages that it depends on."""

import os
import re
from collections.abc import Iterable, Iterator

from gpuup.binaries.collector import AlreadyRead
from gpuup.binaries.inventory import Inventory
from gpuup.binaries.metadata import installed_metadata, is_framework, record_rows, recorded_files
from gpuup.binaries.scan import Scanner, Source, is_required_somewhere
from gpuup.catalog.libraries import library_folder, library_named
from gpuup.catalog.packages import package_record
from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import is_runtime_distribution
from gpuup.support.files import list_folder, read_start
from gpuup.support.text import normalise_name

_MOST_RECORD_BYTES = 64 << 20
_CONDA_LIBRARY = re.compile(r'"(lib/[^"]{1,500}\.so(?:\.[\d.]+)?)"')


def scan_framework(
    site_packages: Iterable[Source],
    framework: Framework,
    *,
    quick: bool = True,
    also: Iterable[Source] = (),
    already_read: AlreadyRead | None = None,
) -> Inventory:
    """`also` names libraries that no RECORD lists, such as those of a system's ROCm."""
    installed: dict[str, str] = {}
    also = list(also)
    for folder in site_packages:
        also += _conda_libraries(folder, framework)
        for name in list_folder(folder):
            if name.endswith(".dist-info"):
                installed.setdefault(normalise_name(name.partition("-")[0]), os.path.join(folder, name))
    return scan_distributions(
        _with_dependencies(installed, framework), quick=quick, also=also, already_read=already_read
    )


def scan_distributions(
    folders: Iterable[Source],
    *,
    quick: bool = True,
    also: Iterable[Source] = (),
    already_read: AlreadyRead | None = None,
) -> Inventory:
    """The files that these .dist-info folders record. One that is gone is a problem."""
    scanner = Scanner(quick=quick, already_read=already_read)
    paths: list[str] = []
    own: set[str] = set()
    for folder in (os.fspath(each) for each in folders):
        package = installed_metadata(folder).package
        if package.cuda or package.device_extras or is_framework(package.name):
            scanner.collector.packages.append(package)
        recorded = list(_recorded_binaries(folder))
        paths += recorded
        own.update(recorded if is_framework(package.name) else ())
    # A release that is newer than the catalog may keep its kernels under names that the catalog lacks.
    if any((library := library_named(os.path.basename(path))) and library.part_of for path in own):
        own.clear()
    for path in (*paths, *(os.fspath(each) for each in also)):
        if not quick or path in own or is_required_somewhere(os.path.basename(path)) or os.path.isdir(path):
            scanner.add(path, named=False)
    return scanner.collector.finish()


def _conda_libraries(site_packages: Source, framework: Framework) -> Iterator[str]:
    """conda lists its files in conda-meta, and many of its packages have no RECORD."""
    prefix = os.path.normpath(os.path.join(site_packages, "../../.."))
    records = os.path.join(prefix, "conda-meta")
    for name in list_folder(records):
        if name.rsplit("-", 2)[0] in package_record(framework).conda_names:
            files = _CONDA_LIBRARY.findall(os.fsdecode(read_start(os.path.join(records, name), _MOST_RECORD_BYTES)))
            yield from (os.path.join(prefix, file) for file in dict.fromkeys(files))


def _with_dependencies(installed: dict[str, str], framework: Framework) -> list[str]:
    names = [name for name in installed if is_framework(name, framework)]
    for name in names:  # The list grows as it is walked.
        required = sorted(installed_metadata(installed[name]).required_names & installed.keys() - set(names))
        names += filter(is_runtime_distribution, required)
    return [installed[name] for name in names]


def _recorded_binaries(folder: str) -> Iterator[str]:
    """Its libraries and archives, and its folders of per-target files."""
    yield from recorded_files(folder, r"\.(?:so(?:\.[\d.]+)?|kpack|cubin|fatbin)")
    places = {path.rpartition("/")[0] + "/" for path, _, _ in record_rows(folder, "gfx")}
    for name in sorted({known[1] for place in places if (known := library_folder(place))}):
        yield os.path.normpath(os.path.join(os.path.dirname(folder), name))
