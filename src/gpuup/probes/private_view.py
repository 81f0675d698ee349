"""Gives this process a view of all files in which its writes go to memory, and vanish with it.

Each file system is covered by an overlay that is as full, read-only or noexec as the original, so that such faults
still show.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import re
import shutil
import stat
from contextlib import suppress
from typing import Mapping, Sequence

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _NO_EXEC, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 1, 8, 32, 4096, 8192, 16384, 1 << 18
_INHERITED_FLAGS = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
# These hold devices, sockets and the kernel's own files, none of which work through an overlay.
_SHARED_FOLDERS = ("/proc", "/sys", "/dev", "/run")
_SHARED_KINDS = ("autofs", "devpts", "mqueue", "hugetlbfs", "proc", "sysfs", "devtmpfs", "nsfs", "rpc_pipefs")
_LARGEST_COPY = 8 << 20
_PAGE = os.sysconf("SC_PAGE_SIZE")

_libc = ctypes.CDLL(None, use_errno=True)


def enter(
    stage: str, files: Mapping[str, str | None], mended: Sequence[str], places: Sequence[str], adopted: Sequence[str]
) -> None:
    """Enter the view, or raise OSError. `stage` is an empty folder to build it in.

    `files` maps a path to the file that replaces it, or to None to hide it. The file systems of the `mended` folders
    become writable and roomy. `places` are folders that the program is likely to write to, its own first. The
    `adopted` files and folders become the user's own, since an overlay in a user namespace cannot change others'.
    """
    user, group = os.getuid(), os.getgid()
    if _libc.unshare(_NEW_MOUNTS):
        _check(_libc.unshare(_NEW_MOUNTS | _NEW_USERS), "unshare")
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    with open("/proc/self/uid_map") as file:  # The root of a user namespace has only that namespace's rights.
        is_privileged = file.read().split() == ["0", "0", "4294967295"]
    mask = os.umask(0o022)
    view = _View(stage, files, mended, adopted, is_privileged)
    view.cover("/")
    # An overlay in a user namespace cannot write below another user's folder, unless it starts there.
    starts = set() if is_privileged else {_first_own_folder(place) for place in places if os.path.isdir(place)}
    for folder in sorted({*starts, *mended} - view.overlays - {"/"}):
        if os.path.isdir(view.root + folder):
            view.cover(folder)
    view.connect_sockets(places)
    if not view.overlays or (os.access(places[0], os.W_OK) and not os.access(view.root + places[0], os.W_OK)):
        raise OSError(f"no overlay can be laid on {places[0]}")
    os.umask(mask)
    os.chdir(view.root)
    _mount(".", "/", flags=_MOVE)
    os.chroot(".")


class _View:
    def __init__(
        self,
        stage: str,
        files: Mapping[str, str | None],
        mended: Sequence[str],
        adopted: Sequence[str],
        is_privileged: bool,
    ) -> None:
        self._stage = stage
        self._files = files
        self._mended = mended
        self._adopted = adopted
        self._options = "redirect_dir=on" if is_privileged else "userxattr"
        self._is_privileged = is_privileged
        self._mounts = _mount_kinds()
        self._numbers = itertools.count()
        self.overlays: set[str] = set()
        self.root = f"{stage}/root"
        _mount("tmpfs", stage, "tmpfs")
        os.mkdir(self.root)

    def cover(self, path: str) -> None:
        """Put `path`, and all that is mounted below it, into the view."""
        below = [mount for mount in self._mounts if _is_inside(mount, path)]
        if not os.path.isdir(path):
            self._bind(path, read_only=os.path.isfile(path))
        elif path in _SHARED_FOLDERS or self._mounts.get(path) in _SHARED_KINDS:
            self._bind(path, read_only=False)
            self._cover_mounts([] if path in ("/proc", "/sys") else below)
        elif below and not self._is_privileged:
            self._rebuild(path)
        else:
            try:
                self._overlay(path)
            except OSError:
                if any(_is_inside(file, path) for file in self._files):
                    raise
                self._bind(path, read_only=True)
            self._cover_mounts(below)

    def connect_sockets(self, places: Sequence[str]) -> None:
        """Let the program reach the services that listen on files. An overlay shows a socket, but a dead one."""
        with suppress(OSError), open("/proc/net/unix", errors="surrogateescape") as file:
            places = [*places, *(os.path.join(places[0], line.split(None, 7)[-1].rstrip("\n")) for line in file)]
        for path in set(map(os.path.realpath, set(places))):
            with suppress(OSError):
                if stat.S_ISSOCK(os.lstat(self.root + path).st_mode):
                    _mount(path, self.root + path, flags=_BIND)

    def _cover_mounts(self, mounts: Sequence[str]) -> None:
        for mount in mounts:
            is_outermost = not any(_is_inside(mount, other) for other in mounts)
            is_in_view = mount not in self._files and os.path.exists(self.root + mount)
            if is_outermost and is_in_view and os.path.exists(mount):
                self.cover(mount)

    def _bind(self, path: str, *, read_only: bool) -> None:
        _mount(path, self.root + path, flags=_BIND | _RECURSIVE)
        if read_only:
            flags = os.statvfs(path).f_flag & _INHERITED_FLAGS
            _mount("none", self.root + path, flags=_REMOUNT | _BIND | _READ_ONLY | flags)

    def _overlay(self, folder: str) -> None:
        layer = f"{self._stage}/{next(self._numbers)}"
        os.mkdir(layer)
        _mount("tmpfs", layer, "tmpfs")
        os.mkdir(f"{layer}/work")
        # A link keeps commas and colons in the folder's name out of the options.
        os.symlink(folder, f"{layer}/lower")
        self._fill(folder, f"{layer}/upper")
        options = f"lowerdir={layer}/lower,upperdir={layer}/upper,workdir={layer}/work,{self._options}"
        _mount("overlay", self.root + folder, "overlay", self._flags(folder), options)
        self.overlays.add(folder)
        if folder not in self._mended:
            _limit_room(layer, os.statvfs(folder))

    def _fill(self, folder: str, upper: str) -> None:
        """Write the replaced and the hidden files into an overlay's upper layer."""
        os.mkdir(upper)
        for path, source in self._files.items():
            if _is_inside(path, folder):
                place = os.path.join(upper, os.path.relpath(path, folder))
                with suppress(FileExistsError, NotADirectoryError):  # A folder above it is hidden already.
                    os.makedirs(os.path.dirname(place), exist_ok=True)
                    if source is None:
                        os.mknod(place, stat.S_IFCHR, 0)
                    else:
                        shutil.copy2(source, place)
        for path in (path for path in self._adopted if _is_inside(path, folder)):
            place = os.path.join(upper, os.path.relpath(path, folder))
            with suppress(OSError):  # It is hidden, or it has gone.
                os.makedirs(place if os.path.isdir(path) else os.path.dirname(place), exist_ok=True)
                if not os.path.lexists(place):
                    shutil.copy2(path, place)
        self._copy_rights(folder, upper)

    def _rebuild(self, folder: str) -> None:
        """Cover a folder entry by entry, since only root may lay an overlay on one with mounts below it."""
        place = self.root + folder
        try:
            entries = list(os.scandir(folder))
        except PermissionError:
            self._bind(folder, read_only=True)
            self._cover_mounts([mount for mount in self._mounts if _is_inside(mount, folder)])
            return
        _mount("tmpfs", place, "tmpfs", self._flags(folder) & _NO_EXEC)
        for entry in entries:
            with suppress(FileNotFoundError, PermissionError):  # It is gone, or out of the program's reach too.
                if entry.path not in self._files and entry.path != self._stage:
                    self._rebuild_entry(entry)
        for path, source in self._files.items():
            if source and os.path.dirname(path) == folder:
                shutil.copy2(source, self.root + path)
        self._copy_rights(folder, place)

    def _rebuild_entry(self, entry: os.DirEntry[str]) -> None:
        place = self.root + entry.path
        status = os.lstat(entry)  # The entry's own type is that of the file below a mount, as under a bound /dev/zero.
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(entry), place)
        elif stat.S_ISDIR(status.st_mode):
            os.mkdir(place)
            self.cover(entry.path)
        elif stat.S_ISREG(status.st_mode) and os.access(entry, os.W_OK) and status.st_size < _LARGEST_COPY:
            shutil.copy2(entry, place)
        else:
            os.mknod(place)
            self.cover(entry.path)

    def _flags(self, folder: str) -> int:
        return 0 if folder in self._mended else os.statvfs(folder).f_flag & (_READ_ONLY | _NO_EXEC)

    def _copy_rights(self, folder: str, place: str) -> None:
        status = os.stat(folder)
        mode = stat.S_IMODE(status.st_mode)
        if self._is_privileged:
            with suppress(OSError):
                os.chown(place, status.st_uid, status.st_gid)
        elif not os.access(folder, os.W_OK):
            mode &= ~0o222
        os.chmod(place, mode | 0o700 if folder in self._mended else mode)


def _limit_room(layer: str, original: os.statvfs_result) -> None:
    """Leave the layer no more free bytes or inodes than the original has."""
    with open(f"{layer}/ballast", "wb") as file:  # A size of 0 would mean no limit.
        file.write(b"\0")
    own = os.statvfs(layer)
    free = (original.f_bfree if os.getuid() == 0 else original.f_bavail) * original.f_frsize
    if original.f_blocks and free < own.f_bavail * _PAGE:
        _mount("none", layer, flags=_REMOUNT, options=f"size={(own.f_blocks - own.f_bfree) * _PAGE + free}")
    if original.f_files and original.f_favail < own.f_favail:
        with suppress(OSError):  # The kernel counts extended attributes too, and refuses less than is in use.
            inodes = own.f_files - own.f_ffree + original.f_favail
            _mount("none", layer, flags=_REMOUNT, options=f"nr_inodes={inodes}")


def _first_own_folder(folder: str) -> str:
    while folder != "/" and os.access(os.path.dirname(folder), os.W_OK):
        folder = os.path.dirname(folder)
    return folder


def _mount_kinds() -> dict[str, str]:
    with open("/proc/self/mounts", errors="surrogateescape") as file:
        rows = [line.split(" ") for line in file]
    return {re.sub(r"\\(\d{3})", lambda escape: chr(int(escape[1], 8)), row[1]): row[2] for row in rows}


def _is_inside(path: str, folder: str) -> bool:
    return path != folder and path.startswith(folder.rstrip("/") + "/")


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    _check(_libc.mount(*names, ctypes.c_ulong(flags), os.fsencode(options)), f"mount {target}")


def _check(status: int, action: str) -> None:
    if status:
        raise OSError(ctypes.get_errno(), f"{action}: {os.strerror(ctypes.get_errno())}")
