"""Reads the GPU code in files, folders, wheels and wheel URLs. Nothing that it reads is loaded or run."""

import errno
import glob
import os
import re
import stat
from collections.abc import Iterable, Mapping

from gpuup.binaries.collector import BINARY_SUFFIXES, AlreadyRead, Collector
from gpuup.binaries.contents import MAGIC_BYTES, MAGICS
from gpuup.binaries.elf import DamagedError, mapped
from gpuup.binaries.inventory import Inventory
from gpuup.binaries.kpack import TARGET_PLACEHOLDER
from gpuup.binaries.metadata import installed_metadata, is_framework
from gpuup.catalog.libraries import libraries, library_named
from gpuup.support.dialog import SILENT, Dialog

Source = str | os.PathLike[str]

_ZIP_MAGIC = b"PK\x03\x04"
# In a folder, other files are opened only if they are executable.
_WORTH_OPENING = re.compile(r"\.(so|so\.[\w.]+|hsaco|co|cubin|fatbin|hipfb|kpack|ptx|whl|a|o|out|bin|bundle)$")
_SHARED_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$")
_LONGEST_LINKER_SCRIPT = 4096


def scan(
    sources: Iterable[Source],
    *,
    quick: bool = False,
    list_only: bool = False,
    download: bool = False,
    dialog: Dialog = SILENT,
    variables: Mapping[str, str] | None = None,
) -> Inventory:
    """What cannot be read is listed among the inventory's problems, and the rest is still read.

    `quick` leaves out what no framework requires. `list_only` reads local wheels as it does remote ones, from their
    file list and metadata. `download` reads remote wheels in full.
    """
    scanner = Scanner(quick=quick, list_only=list_only, dialog=dialog)
    urls = []
    for source in dict.fromkeys(os.fspath(each) for each in sources):
        if is_url(source):
            urls.append(source)
        else:
            scanner.add(source)
    if urls:
        from gpuup.binaries import remote

        if download:
            for url in urls:
                remote.download_wheel(url, scanner.collector, dialog)
        else:
            remote.list_wheels(urls, scanner.collector, variables or {})
    return scanner.collector.finish()


def is_url(source: str) -> bool:
    return source[:8].lower().startswith(("http://", "https://"))


def is_required_somewhere(name: str) -> bool:
    library = library_named(name)
    return bool(library and library.is_required(None))


class Scanner:
    """Reads local files, each once."""

    def __init__(
        self, *, quick: bool, list_only: bool = False, dialog: Dialog = SILENT, already_read: AlreadyRead | None = None
    ) -> None:
        self.collector = Collector(quick=quick, already_read=already_read)
        self._list_only = list_only
        self._dialog = dialog
        self._seen: set[tuple[int, int]] = set()

    def add(self, source: str, *, named: bool = True) -> None:
        if source.startswith("file://"):
            from urllib.parse import unquote, urlsplit

            source = unquote(urlsplit(source).path)
        try:
            status = os.stat(source)
            if stat.S_ISDIR(status.st_mode):
                self._add_folder(source, named=named)
            elif not stat.S_ISREG(status.st_mode):
                self.collector.problem(source, "it is not a regular file", named=named)
            else:
                self._add_file(source, status, named=named)
        except (OSError, DamagedError, ValueError) as error:
            message = self.collector.problem(source, error, named=named)
            self.collector.list_unread(source, message)

    def _add_folder(self, top: str, *, named: bool) -> None:
        """Most links to folders are not followed: they lead to what is read anyway, in circles, or far outside."""
        pending, links = [top], []
        while pending:
            folder = pending.pop()
            try:
                entries = self._entries(folder)
            except OSError as error:
                self.collector.problem(folder, error, named=named and folder == top)
                continue
            place = os.path.abspath(folder)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                    if entry.name.endswith(".dist-info") and is_framework(entry.name.partition("-")[0]):
                        self.collector.packages.append(installed_metadata(entry.path).package)
                elif not os.path.isfile(entry):
                    if _is_broken_link(entry) or _links_to_libraries(entry):
                        links.append(entry.path)
                elif self.collector.take_by_name(entry.path, f"{place}/{entry.name}"):
                    continue
                elif self._is_worth_opening(entry):
                    if entry.is_symlink():
                        links.append(entry.path)
                    else:
                        self.add(entry.path, named=False)
        for link in links:  # last, so that a library goes by its own name
            self.add(link, named=False)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        if not self._is_new(os.stat(folder)):
            return []
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)

    def _is_worth_opening(self, entry: os.DirEntry[str]) -> bool:
        if self.collector.quick:
            return is_required_somewhere(entry.name)
        if _WORTH_OPENING.search(entry.name):
            return True
        return not entry.name.endswith((".py", ".pyc", ".pyi", ".h", ".hpp")) and os.access(entry, os.X_OK)

    def _add_file(self, path: str, status: os.stat_result, *, named: bool) -> None:
        if not self._is_new(status):
            return
        name = os.path.basename(path)
        with open(path, "rb") as file:
            head = file.read(MAGIC_BYTES)
            if name.endswith(".whl") or (named and head.startswith(_ZIP_MAGIC)):
                from gpuup.binaries.wheel import read_wheel

                if not self._list_only:
                    self._dialog.detail(f"Unpacking the binaries of {name}")
                read_wheel(file, path, self.collector, list_only=self._list_only)
                return
        place = os.path.realpath(path)
        if not head.startswith(MAGICS):
            if named and self.collector.take_by_name(path, place):
                return
            if not named and not _ought_to_be_binary(name, status.st_size, head):
                return
        for archive in self.collector.read(path, place, mapped(path), named=named):
            for found in sorted(glob.glob(glob.escape(archive).replace(TARGET_PLACEHOLDER, "*"))):
                if found.endswith(".kpack"):
                    self.add(found, named=False)
        self._add_folders_beside(path, name)

    def _add_folders_beside(self, path: str, name: str) -> None:
        """rocBLAS and its like look for their kernel files next to themselves."""
        library = library_named(name)
        for other in libraries().values():
            if library and other.folder and other.beside == library.name:
                home = os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path)
                for pattern in dict.fromkeys((other.folder.replace("*/", ""), other.folder)):
                    for folder in sorted(glob.glob(os.path.join(glob.escape(home), pattern))):
                        self.add(folder, named=False)

    def _is_new(self, status: os.stat_result) -> bool:
        identity = status.st_dev, status.st_ino
        is_new = identity not in self._seen
        self._seen.add(identity)
        return is_new


def _links_to_libraries(entry: os.DirEntry[str]) -> bool:
    """As /opt/rocm/lib may, or a package in an environment that is put together from links."""
    is_package = os.path.dirname(entry.path).endswith(("site-packages", "dist-packages"))
    if not (is_package or entry.name in ("lib", "lib64")) or not os.path.isdir(entry):
        return False
    return not os.path.realpath(os.path.dirname(entry.path)).startswith(os.path.join(os.path.realpath(entry), ""))


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    """Of those that matter: links to what a development package would bring dangle on many healthy systems."""
    try:
        entry.stat()
    except OSError as error:
        is_circle = error.errno == errno.ELOOP
        return bool(_SHARED_LIBRARY.search(entry.name)) and (is_circle or is_required_somewhere(entry.name))
    return False


def _ought_to_be_binary(name: str, size: int, head: bytes) -> bool:
    """Whether a file in a folder that has no known magic number is damaged, and not merely something else."""
    if name.endswith(".co"):  # also the suffix of some scripts
        return not head or not head.isascii() or 0 in head
    if name.endswith((*BINARY_SUFFIXES, ".ptx")):
        return True
    is_linker_script = 0 < size <= _LONGEST_LINKER_SCRIPT and head.lstrip().startswith(
        (b"/*", b"INPUT", b"GROUP", b"OUTPUT")
    )
    return bool(_SHARED_LIBRARY.search(name)) and not is_linker_script
