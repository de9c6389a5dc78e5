"""A bundle's index, `bundle.json`, as the collector writes it. None of it is to be trusted."""

from __future__ import annotations

from datetime import datetime

from buildkit.formats import Frozen, Stored
from buildkit.payload.collector_parts.bundle_format import FORMAT, VERSION


class Entry(Frozen):
    """A file in the archive."""

    name: str
    about: str
    #: Where the user has it. Empty for what a command printed.
    origin: str = ""
    size: int = 0
    #: How many secrets were removed from it.
    removed: int = 0


class Tool(Frozen):
    path: str
    #: With links resolved.
    file: str
    version: str = ""


class Machine(Frozen):
    host: str
    #: Such as x86_64.
    architecture: str
    system: str = ""
    kernel: str = ""
    libc: str = ""
    cpu: str = ""
    gpus: list[str] = []
    #: Soft limits, by the names in /proc/self/limits.
    limits: dict[str, str] = {}
    #: Free bytes, by folder.
    free: dict[str, int] = {}
    container: str | None = None


class LoadedMpi(Frozen):
    file: str
    #: As the library names itself, such as Open MPI. Empty if it is none that is known.
    name: str = ""
    sha256: str


class Torch(Frozen):
    """What one Python makes of `import torch`."""

    python: str
    python_version: str = ""
    prefix: str = ""
    #: Every installed distribution's version, by its normalised name.
    packages: dict[str, str] = {}
    #: torch/__init__.py. None if this Python finds no torch.
    file: str | None = None
    version: str | None = None
    commit: str | None = None
    cuda: str | None = None
    hip: str | None = None
    archs: list[str] = []
    #: None if the import failed.
    mpi: bool | None = None
    #: The last line of a failed import. logs/import-torch.log has the rest.
    error: str | None = None
    #: Such as pip or conda.
    installer: str | None = None
    #: The wheel or the folder that it was installed from, unless that was an index.
    origin: str | None = None
    #: The build settings that torch.__config__.show() lists.
    settings: dict[str, str] = {}
    #: The file that each library's name resolves to, or None if the loader finds none.
    libraries: dict[str, str | None] = {}
    #: The folders that torch's own libraries were linked to look in.
    run_paths: list[str] = []
    libmpi: LoadedMpi | None = None


class Source(Frozen):
    """The user's source: `commit` of `url` with its submodules, and then source/files/ on top."""

    #: Where the user has it.
    path: str
    url: str | None = None
    #: The newest commit of the checkout's history that `url` has.
    commit: str | None = None
    #: The commit that is checked out, which may never have been pushed.
    head: str | None = None
    branch: str | None = None
    #: source/files/ is all of the source, since no remote that others can read has it.
    whole: bool = False
    #: Files that differ from `commit`, or without one from `head`. Also in submodules.
    changed: list[str] = []
    deleted: list[str] = []
    #: Symbolic links among the files, with their targets.
    links: dict[str, str] = {}
    #: Files that were too large, or may hold secrets.
    left_out: list[str] = []
    #: Submodules that the user never checked out.
    empty_submodules: list[str] = []


class Attempt(Frozen):
    """What the tool knows of a site. A bundle of an install made by hand has none."""

    site: str
    build: str | None = None
    #: A build's state as `status` gives it, or `unfinished`, or `never started`.
    state: str
    #: What stops the manifest from loading, or the modules, or the tools from being found.
    problems: list[str] = []
    #: How the site's tools differ now from those that the build was made with.
    changes: list[str] = []


class Contents(Stored):
    FORMAT = FORMAT
    VERSION = VERSION

    created: datetime
    #: The tool's version. None from the collector alone.
    tool: str | None = None
    user: str
    #: The user's own folders: HOME, SCRATCH and the like, `cwd`, `workspace` and `releases`.
    paths: dict[str, str] = {}
    machine: Machine
    #: The scheduler's job that was asked about, or that the collector ran in.
    job: str | None = None
    job_state: str = ""
    #: The variables that bear on a build or a launch, as torch was imported with them.
    variables: dict[str, str] = {}
    #: The modules that were loaded for that import.
    modules: list[str] = []
    #: By name, such as `mpirun`: what PATH leads to.
    tools: dict[str, Tool] = {}
    torch: Torch | None = None
    source: Source | None = None
    attempt: Attempt | None = None
    #: Files that the build was linked with, such as libmpi, which are no longer there.
    lost: list[str] = []
    #: The libmpi that the build was linked with, with links resolved on the user's machine.
    linked_mpi: str | None = None
    files: list[Entry] = []
    #: What could not be collected, and why.
    notes: list[str] = []
