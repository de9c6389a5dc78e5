"""One entry in the table of `smoke --full`."""

from __future__ import annotations

from dataclasses import dataclass

#: `failed` is an error that is not a known refusal.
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
