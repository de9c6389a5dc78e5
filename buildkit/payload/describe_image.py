"""Runs in a container: prints where its torch is and which MPI it loads, as marked JSON."""

from __future__ import annotations

import ctypes
import importlib.util
import json
import re
from pathlib import Path

#: MPICH's MPI_MAX_LIBRARY_VERSION_STRING, which is the largest.
_VERSION_BYTES = 8192


def loaded_mpi() -> str | None:
    maps = Path("/proc/self/maps").read_text(errors="replace")
    for path in sorted(set(re.findall(r" (/.*/libmpi[^/\n]*\.so[.\d]*)$", maps, re.MULTILINE))):
        library = ctypes.CDLL(path)
        if hasattr(library, "MPI_Get_library_version"):
            text = ctypes.create_string_buffer(_VERSION_BYTES)
            library.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
            return " ".join(re.split("[,\n]", text.value.decode(errors="replace"))[0].split())
    return None


def main() -> None:
    torch = importlib.util.find_spec("torch")
    # Reported first, because the import fails on a host without the GPU's driver.
    print("BUILDKIT", json.dumps({"torch": torch and torch.origin}), flush=True)
    has_backend = torch and importlib.import_module("torch.distributed").is_mpi_available()
    print("BUILDKIT", json.dumps({"mpi": loaded_mpi() if has_backend else None}))


if __name__ == "__main__":
    main()
