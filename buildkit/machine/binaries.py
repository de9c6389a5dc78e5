"""What a library holds code for and what it depends on, read from the file itself."""

import mmap
import re
import struct
from pathlib import Path

_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_FATBIN_HEADER = struct.Struct("<4sHHQ")  # magic, version, header size, payload size
_FATBIN_ENTRY = struct.Struct("<HHIQ12xI")  # kind, version, header size, payload size, arch
_ENTRY_PREFIXES = {1: "compute_", 2: "sm_"}


def needed_libraries(library: Path) -> list[str]:
    """The names that the loader will look for, such as `libcudart.so.12`."""
    return _dynamic_entries(library, "needed")


def soname(library: Path) -> str:
    return next(iter(_dynamic_entries(library, "soname")), library.name)


def _dynamic_entries(library: Path, kind: str) -> list[str]:
    # pyelftools loads slowly, and few commands need it.
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile

    with library.open("rb") as file:
        try:
            sections = [s for s in ELFFile(file).iter_sections() if isinstance(s, DynamicSection)]
            return [vars(tag)[kind] for s in sections for tag in s.iter_tags(f"DT_{kind.upper()}")]
        except ELFError:  # The file is not ELF. It may be a linker script.
            return []


def embedded_archs(library: Path) -> set[str]:
    """Returns targets such as `sm_90`, `compute_86` or `gfx90a`. It misses compressed HIP code."""
    from elftools.elf.elffile import ELFFile

    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found: set[str] = set()
        for section in ELFFile(file).iter_sections():
            start = section["sh_offset"]
            end = start + section["sh_size"]
            if section.name == ".nv_fatbin":
                found |= _cuda_archs(data, start, end)
            elif section.name == ".hip_fatbin":
                targets = re.compile(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]+(?:[-\d]*-generic)?)")
                found |= {name.decode() for name in targets.findall(data, start, end)}
        return found


def _cuda_archs(data: mmap.mmap, position: int, end: int) -> set[str]:
    found = set()
    while (position := data.find(_FATBIN_MAGIC, position, end)) >= 0:
        _, _, header_size, payload_size = _FATBIN_HEADER.unpack_from(data, position)
        position += max(header_size, _FATBIN_HEADER.size)
        stop = min(position + payload_size, end)
        while position + _FATBIN_ENTRY.size <= stop:
            kind, _, entry_size, code_size, arch = _FATBIN_ENTRY.unpack_from(data, position)
            if kind in _ENTRY_PREFIXES:
                found.add(f"{_ENTRY_PREFIXES[kind]}{arch}")
            position += max(entry_size + code_size, _FATBIN_ENTRY.size)
        position = stop
    return found


def library_mentions(library: Path, *needles: bytes) -> bool:
    if library.stat().st_size == 0:
        return False
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(needle) >= 0 for needle in needles)
