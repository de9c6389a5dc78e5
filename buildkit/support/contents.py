"""The schema of a bundle's index, `bundle.json`. Its values come from the user: trust none."""

from __future__ import annotations

from datetime import datetime

from buildkit.formats import Frozen, Stored
from buildkit.payload.collector_parts import bundle_format


class BundleFile(Frozen):
    """A file in the archive."""

    name: str
    about: str
    #: Its path on the user's machine. Empty for the output of a command.
    origin: str = ""
    size: int = 0
    #: How many secrets were removed from it.
    removed: int = 0


class Tool(Frozen):
    path: str
    #: `path` with links resolved.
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
    #: The name in the library's version string, such as Open MPI. Empty if it is not recognised.
    name: str = ""
    sha256: str


class TorchFacts(Frozen):
    """The result of `import torch` in one Python."""

    python: str
    python_version: str = ""
    prefix: str = ""
    #: Whether it is a venv from `env --venv`. Older bundles do not say.
    is_on_build: bool = True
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


class SourceFacts(Frozen):
    """The user's source: `commit` of `url` with its submodules, and then source/files/ on top."""

    #: Its path on the user's machine.
    path: str
    url: str | None = None
    #: The newest commit of the checkout's history that `url` has.
    commit: str | None = None
    #: The commit that is checked out, which may never have been pushed.
    head: str | None = None
    branch: str | None = None
    #: source/files/ is all of the source, since no remote that others can read has it.
    whole: bool = False
    #: Files that differ from `commit` (or from `head`, if that is None), submodules included.
    changed: list[str] = []
    deleted: list[str] = []
    #: Symbolic links among the files, with their targets.
    links: dict[str, str] = {}
    #: Files that were too large, or may hold secrets.
    left_out: list[str] = []
    #: Submodules that the user never checked out.
    empty_submodules: list[str] = []


class Attempt(Frozen):
    """The state of a site's build. A bundle of an install that was made by hand has none."""

    site: str
    build: str | None = None
    #: A build's state as `status` gives it, or `unfinished`, or `never started`.
    state: str
    #: What stops the manifest from loading, or the modules, or the tools from being found.
    problems: list[str] = []
    #: How the site's tools differ now from those that the build was made with.
    changes: list[str] = []
    #: The name of the site's own module.
    module: str = ""


class BundleContents(Stored):
    FORMAT = bundle_format.FORMAT
    VERSION = bundle_format.VERSION

    created: datetime
    #: buildkit's version. None if the single-file collector made the bundle.
    tool: str | None = None
    user: str
    #: The user's own folders: HOME, SCRATCH and the like, `cwd`, `workspace` and `releases`.
    paths: dict[str, str] = {}
    machine: Machine
    #: The scheduler's job that was asked about, or that the collector ran in.
    job: str | None = None
    job_state: str = ""
    #: The variables that affect a build or a launch, as they were when torch was imported.
    variables: dict[str, str] = {}
    #: The modules that were loaded for that import.
    modules: list[str] = []
    #: The programs found on PATH, by name, such as `mpirun`.
    tools: dict[str, Tool] = {}
    torch: TorchFacts | None = None
    source: SourceFacts | None = None
    attempt: Attempt | None = None
    #: Files that the build was linked with, such as libmpi, which are no longer there.
    lost: list[str] = []
    #: The libmpi that the build was linked with, with links resolved on the user's machine.
    linked_mpi: str | None = None
    files: list[BundleFile] = []
    #: What could not be collected, and why.
    notes: list[str] = []
