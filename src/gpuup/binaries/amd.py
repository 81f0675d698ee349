"""AMD's offload bundles and code objects, after LLVM's ClangOffloadBundler and AMDGPUUsage documents."""

import re
import struct
import zlib
from collections.abc import Callable

from gpuup.binaries.elf import ELF_MAGIC, Buffer, DamagedError, Elf
from gpuup.binaries.tally import Tally
from gpuup.catalog.processors import processors
from gpuup.support.text import format_size

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
MAX_EXPANDED_BYTES = 16 << 30  # what one bundle may claim to expand to
# The list of entries and the start of the first code object lie within this, and no more is ever expanded.
_HEAD_BYTES = 64 << 10
_MAX_BUNDLE_ENTRIES = 512
_MAX_WINDOW_BYTES = 1 << 31  # address space only: pages are touched as far as the head

# By version: total size (0 where it is not stored) and expanded size, then a hash.
_COMPRESSED_SIZES = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}
_ZLIB, _ZSTD = 0, 1
_ENTRY_ID = re.compile(rb"[a-z0-9]{1,16}-[!-~]{1,200}")
_TARGET_ID = re.compile(rb"-(gfx[0-9a-f]{3,4}|gfx\d{1,2}(?:-\d)?-generic|amdgcnspirv)((?::[a-z]{1,16}[+-]){0,4})-?$")
_HSA_ABI = 64

_Read = Callable[[int, int], bytes]


def read_bundle(data: Buffer, start: int, limit: int, tally: Tally, *, on_demand: bool = False) -> int:
    """Counts the plain bundle at `start`, and returns where it ends."""

    def read(offset: int, size: int) -> bytes:
        return data[min(start + offset, limit) : min(start + offset + size, limit)]

    return start + _count_entries(read, limit - start, f"the bundle at offset {start:#x}", "bundle", tally, on_demand)


def read_compressed_bundle(data: Buffer, start: int, limit: int, tally: Tally, *, on_demand: bool = False) -> int:
    what = f"the compressed bundle at offset {start:#x}"
    header = data[start : min(start + 32, limit)].ljust(32, b"\0")
    version, method = struct.unpack_from("<HH", header, 4)
    if version not in _COMPRESSED_SIZES or method not in (_ZLIB, _ZSTD):
        raise DamagedError(f"{what} has version {version} and method {method}, which this gpuup cannot read")
    *total, expanded = _COMPRESSED_SIZES[version].unpack_from(header, 8)
    payload = start + 8 + _COMPRESSED_SIZES[version].size
    end: int = start + total[0] if total else _end_of_frame(data, payload, limit, tally) if method == _ZSTD else limit
    if not payload < end <= limit:
        raise DamagedError(f"{what} is cut short")
    if expanded > MAX_EXPANDED_BYTES:
        raise DamagedError(f"{what} expands to {format_size(expanded)}; the limit is {format_size(MAX_EXPANDED_BYTES)}")
    tally.spend(20)  # expanding costs about as much as that many entries
    head = _expand_head(data[payload : min(end, payload + 4 * _HEAD_BYTES)], method, expanded, what)
    if not head.startswith(BUNDLE_MAGIC):
        raise DamagedError(f"{what} does not hold an offload bundle")
    _count_entries(lambda at, size: head[at : at + size], expanded, what, f"CCOB v{version}", tally, on_demand)
    # Only expanding all of it would show where a version 1 zlib stream ends; the search for the next one passes it.
    return payload if not total and method == _ZLIB else end


def read_code_object(elf: Elf, tally: Tally) -> None:
    version = elf.abi_version + 2
    processor = processors().get(elf.flags & 0xFF)
    if processor is None:
        raise DamagedError(f"it is a code object for AMD processor {elf.flags & 0xFF:#x}, which the catalog lacks")
    if version >= 4:
        modes = {"sramecc": elf.flags >> 10 & 3, "xnack": elf.flags >> 8 & 3}  # 0 unsupported, 1 any, 2 off, 3 on
    else:
        modes = {"xnack": 3 if elf.flags & 0x100 else 0}
    features = "".join(f":{name}{'-+'[mode - 2]}" for name, mode in modes.items() if mode >= 2)
    tally.add("code object", [processor + features])
    if elf.os_abi == _HSA_ABI:
        tally.code_object_versions.add(version)


def read_bundled_sections(elf: Elf, tally: Tally) -> None:
    """An object file compiled with -fgpu-rdc has a section for each entry, named after it."""
    names = (section.name.encode(errors="replace") for section in elf.sections)
    found = (_TARGET_ID.search(name) for name in names if name.startswith(BUNDLE_MAGIC))
    tally.add("bundle", [(match[1] + match[2]).decode() for match in found if match])


def _count_entries(read: _Read, size: int, what: str, form: str, tally: Tally, on_demand: bool) -> int:
    """Returns the bundle's length, which is at most `size`."""
    position = len(BUNDLE_MAGIC) + 8
    number = int.from_bytes(read(position - 8, 8), "little")
    if not 0 < number <= _MAX_BUNDLE_ENTRIES:
        raise DamagedError(f"{what} claims {number} entries")
    targets, offsets, end = [], [], 0
    for _ in range(number):
        tally.spend(1)
        offset, length, id_length = struct.unpack("<QQQ", read(position, 24).ljust(24, b"\0"))
        entry_id = read(position + 24, min(id_length, 256))
        position += 24 + id_length
        if len(entry_id) != id_length or not _ENTRY_ID.fullmatch(entry_id):
            raise DamagedError(f"{what} has a corrupt entry")
        if length and offset + length > size:
            raise DamagedError(f"{what} is cut short")
        if length and (found := _TARGET_ID.search(entry_id)):
            targets.append((found[1] + found[2]).decode())
            offsets.append(offset)
        end = max(end, offset + length if length else 0)
    if offsets and min(offsets) < position:
        raise DamagedError(f"{what} has an entry that points back into its own header")
    # One compiler run makes all of a bundle's code objects, so the first stands for the rest.
    identity = read(min(offsets), 9) if offsets else b""
    if len(identity) == 9 and identity.startswith(ELF_MAGIC) and identity[7] == _HSA_ABI:
        tally.code_object_versions.add(identity[8] + 2)
    tally.add(form, targets, on_demand=on_demand)
    return max(end, position)


def _expand_head(compressed: bytes, method: int, expanded: int, what: str) -> bytes:
    import zstandard

    try:
        if method == _ZLIB:
            return zlib.decompressobj().decompress(compressed, _HEAD_BYTES)
        if (size := zstandard.frame_content_size(compressed)) not in (-1, expanded):
            raise DamagedError(f"{what} expands to {size:,} bytes, where its header says {expanded:,}")
        with zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES).stream_reader(compressed) as stream:
            return stream.read(_HEAD_BYTES)
    except (zlib.error, zstandard.ZstdError) as error:
        raise DamagedError(f"{what} does not decompress ({error})") from None


def _end_of_frame(data: Buffer, start: int, limit: int, tally: Tally) -> int:
    """Where a Zstandard frame ends, from its block headers (RFC 8878, 3.1.1); past `limit` if it is cut short."""
    descriptor = data[start + 4] if start + 4 < limit else 0
    single_segment = descriptor >> 5 & 1
    content_size_bytes = (single_segment, 2, 4, 8)[descriptor >> 6]
    window_bytes = 0 if single_segment else 1
    position = start + 5 + window_bytes + (0, 1, 2, 4)[descriptor & 3] + content_size_bytes
    while position + 3 <= limit:
        tally.spend(1)
        block = int.from_bytes(data[position : position + 3], "little")
        is_repeated_byte = block >> 1 & 3 == 1
        position += 3 + (1 if is_repeated_byte else block >> 3)
        if block & 1:
            return position + (descriptor & 4)  # a checksum of 4 bytes may follow
    return limit + 1
