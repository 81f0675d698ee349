"""Gathers what single files hold into one Inventory."""

import re
from collections import defaultdict
from contextlib import AbstractContextManager

from msgspec import structs

from gpuup.binaries import kpack
from gpuup.binaries.contents import Contents
from gpuup.binaries.elf import Buffer, DamagedError
from gpuup.binaries.inventory import GpuFile, Group, Inventory, PackageFacts, Problem, in_order, inner_path
from gpuup.binaries.names import series_of, targets_in_name
from gpuup.binaries.tally import Tally
from gpuup.catalog.libraries import libraries, library_folder, library_named

# Files that ought to be binaries, so that anything else in them is damage.
BINARY_SUFFIXES = (".hsaco", ".co", ".cubin", ".fatbin", ".hipfb", ".kpack")

AlreadyRead = dict[str, Contents]


class Collector:
    """A `quick` one reads only libraries that some framework requires, and only the code that they require.

    Collectors of one kind that share `already_read` read each file once between them.
    """

    def __init__(self, *, quick: bool = False, already_read: AlreadyRead | None = None) -> None:
        self.quick = quick
        self._already_read = already_read
        self.packages: list[PackageFacts] = []
        self.unseen: list[str] = []
        self._files: dict[str, GpuFile] = {}
        self._problems: list[Problem] = []
        self._folders: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._references: dict[str, tuple[kpack.Reference, list[str]]] = {}
        self._archives: dict[str, tuple[str, kpack.Packed]] = {}

    def take_by_name(self, path: str, place: str) -> bool:
        """Whether this is one of a library's per-target files, whose name says all. `place` is its full path."""
        found = library_folder(place) if "gfx" in place or "Tensile" in place else None
        if found:
            library, folder = found
            rest = place[len(folder) :]
            self._folders[library.name, path.removesuffix(rest) if path.endswith(rest) else folder].append(rest[1:])
        return bool(found)

    def read(self, path: str, place: str, opened: AbstractContextManager[Buffer], *, named: bool = False) -> list[str]:
        """Returns the kpack archives that the file refers to."""
        library = library_named(path.rpartition("/")[2]) or library_named(place.rpartition("/")[2])
        already_read = {} if self._already_read is None else self._already_read
        contents = already_read.get(path) or Contents(
            search_data=not self.quick or bool(library and library.kernels_in_data),
            target_list=library.target_list if library else None,
        )
        unread = None
        try:
            if path not in already_read:
                with opened as data:
                    contents.read(data)
                already_read[path] = contents
        except (DamagedError, OSError) as error:
            unread = self.problem(path, error, named=named)
        file = GpuFile(path=path, library=library.name if library else None, series=series_of(place), unread=unread)
        file = structs.replace(_with_code(file, contents.tally), accepts=contents.accepts)
        if contents.packed is not None:
            self._archives[path] = place, contents.packed
        archives = contents.reference.archives(place) if contents.reference else []
        if contents.reference:
            self._references[path] = contents.reference, archives
            file = structs.replace(file, formats=("kpack",), kpack_paths=contents.reference.kpack_search_paths)
        if file.groups or file.accepts or archives or (library and unread) or (named and not unread):
            self._files[path] = file
        return archives

    def list_unread(self, path: str, reason: str) -> None:
        """For a file of which only the name is known."""
        name = path.rpartition("/")[2]
        library = library_named(name)
        targets = targets_in_name(name) if name.endswith(BINARY_SUFFIXES) else ()
        if targets or library:
            self._files[path] = GpuFile(
                path=path,
                targets=targets,
                formats=("file names",) if targets else (),
                groups=(Group(targets=targets),) if targets else (),
                library=library.name if library else None,
                series=series_of(inner_path(path)),
                unread=None if targets else reason,
            )

    def problem(self, path: str, cause: Exception | str, *, named: bool = False) -> str:
        message = cause.strerror if isinstance(cause, OSError) and cause.strerror else str(cause)
        self._problems.append(Problem(path=path, message=message, named=named))
        return message

    def absorb(self, other: "Collector") -> None:
        """Takes over what was collected apart, as on another thread."""
        self.packages += other.packages
        self.unseen += other.unseen
        self._problems += other._problems
        self._files |= other._files
        self._folders |= other._folders
        self._references |= other._references
        self._archives |= other._archives

    def finish(self) -> Inventory:
        for path, (reference, patterns) in self._references.items():
            self._link(path, reference, patterns)
        folders = [_folder(library, path, names) for (library, path), names in self._folders.items()]
        files = sorted([*self._files.values(), *folders], key=lambda file: file.path)
        return Inventory(
            targets=in_order(target for file in files for target in file.targets),
            files=tuple(files),
            packages=tuple(self.packages),
            problems=tuple(self._problems),
            unseen=tuple(dict.fromkeys(self.unseen)),
        )

    def _link(self, path: str, reference: kpack.Reference, patterns: list[str]) -> None:
        """Gives a library the kernels that were moved out of it."""
        wanted = re.compile("|".join(re.escape(each).replace(kpack.TARGET_PLACEHOLDER, "[^/]+") for each in patterns))
        archives = {name: packed for name, (place, packed) in self._archives.items() if wanted.fullmatch(place)}
        try:
            file = _with_code(self._files[path], kpack.gather(reference, archives.values()))
        except DamagedError as error:
            file = structs.replace(self._files[path], unread=self.problem(path, error))
        if not archives and inner_path(path) != path:
            file = structs.replace(file, unread="its kernels are in a device package that was not among the wheels")
        elif any(wanted.fullmatch(inner_path(problem.path)) for problem in self._problems):
            file = structs.replace(file, unread="one of its kpack archives could not be read")
        self._files[path] = structs.replace(file, formats=("kpack",))
        for name in archives.keys() & self._files.keys():
            self._files[name] = structs.replace(self._files[name], counted_in_host=True)


def _with_code(file: GpuFile, tally: Tally) -> GpuFile:
    groups = tally.groups()
    return structs.replace(
        file,
        targets=in_order(target for group in groups for target in group.targets),
        formats=tuple(sorted(tally.formats)),
        groups=groups,
        code_object_versions=tuple(sorted(tally.code_object_versions)),
    )


def _folder(library: str, path: str, names: list[str]) -> GpuFile:
    index = libraries()[library].index
    indexes = [name for name in names if index and re.search(index, name.rpartition("/")[2])]
    targets = in_order(target for name in indexes or names for target in targets_in_name(name))
    return GpuFile(
        path=path,
        targets=targets,
        formats=("file names",),
        groups=(Group(targets=targets),) if targets else (),
        library=library,
        series=inner_path(path),
    )
