"""One entry in the table of `smoke --full`."""

from __future__ import annotations

from dataclasses import dataclass

#: `failed` means an error other than a known "not supported" message.
FAULTS = ("wrong", "failed", "crashed", "hung")


@dataclass(frozen=True)
class Cell:
    operation: str
    dtype: str
    device: str
    #: `ok`, `unsupported`, `not tested` or one of FAULTS.
    status: str
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        return self.status in FAULTS
