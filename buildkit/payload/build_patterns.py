"""Patterns for the names of MPI libraries and for the lines of CMakeCache.txt."""

import re

#: Matches the main MPI library, and not companions such as Open MPI 4's libmpi_cxx.
MPI_LIBRARY = re.compile(
    r"libmpi(ch)?(_(?!\w*(gtl|cxx|mpifh|usempi|f77|f90|java|ilp64|shm_heap))\w+)?\.so"
)
CMAKE_CACHE_ENTRY = re.compile(r"^([\w.+-]+):[A-Z]+=(.*)$", re.M)
