"""A FAKE torch: just what the smoke test uses."""

import array
import contextlib
import ctypes
import functools
import mmap
from pathlib import Path
from types import SimpleNamespace

_lib = Path(__file__).with_name("lib")
_cpu = ctypes.CDLL(str(_lib / "libtorch_cpu.so"), mode=ctypes.RTLD_GLOBAL)
_gpu = [ctypes.CDLL(str(path)) for path in _lib.glob("libtorch_cuda.so")]

__version__ = "0+fake"
version = SimpleNamespace(cuda="fake" if _gpu else None, hip=None)
cuda = SimpleNamespace(is_available=lambda: False, device_count=lambda: 0)
_C = SimpleNamespace(_cuda_getArchFlags=lambda: None)
revision = _cpu.revision()


class Tensor:
    """`values`, repeated up to `count`. It takes memory only once MPI is given its `data`.

    Page faults would otherwise be most of a smoke test's time.
    """

    device = SimpleNamespace(type="cpu")

    def __init__(self, count, values):
        self._count, self._values = count, values

    @functools.cached_property
    def data(self):
        memory = mmap.mmap(-1, 4 * self._count, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        for block in self._blocks():
            memory.write(block)
        self._values = (ctypes.c_float * self._count).from_buffer(memory)
        return self._values

    def _blocks(self):
        block = array.array("f", self._values).tobytes()
        for start in range(0, 4 * self._count, len(block)):
            yield block[: 4 * self._count - start]

    def __add__(self, scalar):
        return Tensor(self._count, [value + scalar for value in self._values])

    def __mul__(self, scalar):
        return Tensor(self._count, [value * scalar for value in self._values])

    def __mod__(self, scalar):
        is_counting = isinstance(self._values, range)
        values = self._values[:scalar] if is_counting else self._values
        return Tensor(self._count, [value % scalar for value in values])

    def float(self):
        return self


def arange(count, device):
    return Tensor(count, range(count))


def equal(first, second):
    rest = memoryview(first.data).cast("B")
    for block in second._blocks():
        if bytes(rest[: len(block)]) != block:
            return False
        rest = rest[len(block) :]
    return not rest
