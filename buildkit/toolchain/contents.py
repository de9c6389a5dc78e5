"""The files behind a compiler, an MPI or a toolkit, which can change while its version stays."""

import re
from collections.abc import Iterable
from pathlib import Path

from buildkit.files import digest_of, file_digest
from buildkit.gpu.toolkit import Toolkit
from buildkit.machine.environment import Environment, pass_through
from buildkit.machine.tools import Compiler
from buildkit.mpi.detection import FoundMpi
from buildkit.mpi.headers import mpi_headers

_GCC_PROPER = {"c": "cc1", "cxx": "cc1plus"}


def compiler_content(compiler: Compiler, language: str, environment: Environment) -> str:
    """Covers cc1, `as` and `ld`, since `gcc` itself is only a small program that starts them."""
    # The compile does not get the user's PATH, so an `ld` on it must not count.
    environment = Environment(pass_through(environment.environ), environment.from_modules)
    runner = environment.runner()

    def query(question: str) -> str | None:
        answer = runner.capture([compiler.path, question], check=False).stdout.strip()
        is_file = answer.startswith("/") and Path(answer).is_file()
        return answer if is_file else environment.which(answer) if answer.isalpha() else None

    is_clang = "clang" in compiler.version
    proper = query(f"-print-prog-name={'clang' if is_clang else _GCC_PROPER[language]}")
    files = [proper, query("-print-prog-name=as"), query("-print-prog-name=ld")]
    files += [query("-print-file-name=libstdc++.so")] if language == "cxx" else []
    if is_clang and proper and environment.which("ldd"):
        libraries = runner.capture(["ldd", proper], check=False).stdout
        files += re.findall(r"=> (/.*/lib(?:clang|LLVM)[^/]*) \(", libraries)
    return _content(map(Path, filter(None, files)))


def mpi_content(mpi: FoundMpi) -> str:
    headers = mpi_headers(mpi)
    return _content(headers.values() if headers else sorted(Path(mpi.header).parent.glob("*.h")))


def toolkit_content(toolkit: Toolkit) -> str:
    def matching(patterns: str) -> list[Path]:
        homes = filter(None, [toolkit.home, toolkit.sysroot, toolkit.math_home])
        roots = map(Path, dict.fromkeys(homes))
        return sorted(
            file for root in roots for each in patterns.split() for file in root.glob(each)
        )

    return _content(matching(toolkit.gpu.hashed_files), matching(toolkit.gpu.measured_files))


def _content(read: Iterable[Path], measured: Iterable[Path] = ()) -> str:
    read, measured = ([file for file in files if file.is_file()] for files in (read, measured))
    marks = [*map(file_digest, read), *((f.resolve().name, f.stat().st_size) for f in measured)]
    return digest_of(marks)
