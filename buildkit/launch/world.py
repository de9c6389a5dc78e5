"""Checks that the ranks joined a single MPI_COMM_WORLD."""

from __future__ import annotations

from collections.abc import Iterable


def wrong_world(reported: Iterable[tuple[int, int]], size: int) -> str | None:
    """Describes the (rank, size) pairs, or returns None if they form one job of `size` ranks.

    Another MPI's launcher starts each process as rank 0 of 1, and still exits with status 0.
    """
    seen = sorted(reported)
    if seen == [(rank, size) for rank in range(size)]:
        return None
    return " and ".join(f"rank {rank} of {ranks}" for rank, ranks in seen) or "no rank"
