"""ROCm's kpack: kernels moved out of a library into one archive for each target (ROCm/rocm-systems, shared/kpack)."""

import posixpath
import struct
from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from gpuup.binaries.elf import Buffer, DamagedError
from gpuup.binaries.tally import Tally
from gpuup.catalog.targets import vendor_of
from gpuup.support.text import format_size

KPACK_MAGIC = b"KPAK"
REFERENCE_SECTION = ".rocm_kpack_ref"
TARGET_PLACEHOLDER = "@GFXARCH@"
MAX_CONTENTS_BYTES = 8 << 20
MAX_REFERENCE_BYTES = 64 << 10
_MAX_SEARCH_PATHS = 64
_HEADER = struct.Struct("<4sIQ")
_NEWEST_VERSION = 1

# "library#number", one for each bundle that the library had -> the targets that the archive holds it for.
Packed = dict[str, tuple[str, ...]]


class Reference(Struct, frozen=True, kw_only=True):
    """What a library keeps in place of its kernels."""

    kernel_name: str
    kpack_search_paths: tuple[str, ...]

    def archives(self, library_path: str) -> list[str]:
        """Paths that may hold TARGET_PLACEHOLDER."""
        folder = posixpath.dirname(library_path)
        return [posixpath.normpath(posixpath.join(folder, path)) for path in self.kpack_search_paths]


class _Contents(Struct, frozen=True):
    toc: dict[str, dict[str, msgspec.Raw]]


def read_reference(section: bytes) -> Reference:
    try:
        # The section may be padded with zeros. The value ends in a string, so none of them is its own.
        reference = msgspec.msgpack.decode(section.rstrip(b"\0"), type=Reference)
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise DamagedError(f"its reference to kpack archives is corrupt ({error})") from None
    paths = reference.kpack_search_paths
    if not 0 < len(paths) <= _MAX_SEARCH_PATHS or any(
        "\0" in path or path.count(TARGET_PLACEHOLDER) > 2 for path in paths
    ):
        raise DamagedError("its reference to kpack archives has no usable search path")
    return reference


def read_archive(data: Buffer, tally: Tally) -> Packed:
    if len(data) < _HEADER.size:
        raise DamagedError("its kpack header is cut short")
    _, version, offset = _HEADER.unpack_from(data)
    if version > _NEWEST_VERSION:
        raise DamagedError(f"it is a kpack archive of version {version}, which this gpuup cannot read")
    if not _HEADER.size <= offset < len(data):
        raise DamagedError("it is truncated: its table of contents lies past its end")
    if len(data) - offset > MAX_CONTENTS_BYTES:
        raise DamagedError(f"its table of contents is over the limit of {format_size(MAX_CONTENTS_BYTES)}")
    try:
        contents = msgspec.msgpack.decode(data[offset:], type=_Contents)
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise DamagedError(f"its table of contents is corrupt ({error})") from None
    packed = {}
    for key, kernels in contents.toc.items():
        tally.spend(1 + len(kernels))
        packed[key] = tuple(name.rpartition("--")[2] for name in kernels if len(name) < 80 and vendor_of(name))
        tally.add("kpack", packed[key])
    return packed


def gather(reference: Reference, archives: Iterable[Packed]) -> Tally:
    """The containers that a library had before its kernels were moved, as far as these archives hold them."""
    containers: defaultdict[str, list[str]] = defaultdict(list)
    for packed in archives:
        for key, targets in packed.items():
            if reference.kernel_name in (key, key.rpartition("#")[0]):
                containers[key].extend(targets)
    tally = Tally()
    for held in containers.values():
        tally.add("kpack", held)
    return tally
