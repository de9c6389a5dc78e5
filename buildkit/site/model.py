"""The site manifest. A field's docstring is its entry in the manifest reference."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, field_serializer, field_validator, model_validator

from buildkit.site.archs import ARCH_SYNTAX, vendor_of
from buildkit.site.extras import Extras
from buildkit.site.publishing import Module, Permissions
from buildkit.site.scheduler import Scheduler
from buildkit.site.section import Section
from buildkit.site.source import NO_SOURCE, Source
from buildkit.site.values import (
    AnyCase,
    Archs,
    Count,
    Jobs,
    Location,
    Many,
    ModuleCommand,
    PathText,
    PipRequirement,
    Program,
    Series,
    Sha256,
    TorchChoice,
    VariableName,
    WallTime,
    Word,
    matching,
)
from buildkit.site.variables import UNEXPANDED

SCHEMA = 1
Flavor = Literal["openmpi", "mpich", "mvapich", "mvapich-plus", "cray", "intel"]
BackendName = Literal["source", "buildkit"]
#: Ohio State's fork by its address or, in a mirror, by its refs.
_FORK_ADDRESS, _FORK_REF = re.compile(r"(?i)osu-nowlab"), re.compile(r"(?i)hidl|hpc_ai")
#: scrontab has no quoting that all its releases read alike.
_ScrontabOption = Annotated[
    str, matching(r"--\w[\w-]*(=[^\s\"'#\\]+)?", "--NAME=VALUE without spaces, quotes or #")
]

#: Variables that follow from other keys. Setting one directly would defeat the checks on it.
MANAGED_VARIABLES = {
    name: key
    for key, names in {
        "mpi": "USE_MPI USE_DISTRIBUTED MPI_HOME MPI_C_COMPILER MPI_CXX_COMPILER "
        "CMAKE_TOOLCHAIN_FILE",
        "gpu.vendor": "USE_CUDA USE_ROCM",
        "gpu.archs": "TORCH_CUDA_ARCH_LIST PYTORCH_ROCM_ARCH",
        "gpu.home": "CUDA_HOME ROCM_PATH",
        "compilers": "CC CXX CMAKE_C_COMPILER CMAKE_CXX_COMPILER",
        "nccl": "NCCL_INCLUDE_DIR NCCL_LIB_DIR",
        "build.jobs": "MAX_JOBS",
        "releases": "CMAKE_INSTALL_PREFIX",
    }.items()
    for name in names.split()
}


class Compilers(Section):
    c: Program = "gcc"
    """The C compiler."""
    cxx: Program = "g++"
    """The C++ compiler, which is also nvcc's host compiler."""


class Mpi(Section):
    home: PathText | None = None
    """The MPI's prefix. Default: where `cc` is."""
    cc: Program | None = None
    """The C wrapper. Default: `mpicc`, or Cray's `cc`."""
    cxx: Program | None = None
    """The C++ wrapper. Default: the one beside `cc`."""
    flavor: Annotated[Flavor, AnyCase] | None = None
    """Which MPI this is. Default: detected."""
    wheel: PipRequirement | None = None
    """An MPI wheel, such as `mpich`, to install when the machine has no MPI."""
    obtain: str = ""
    """Where to get this MPI; shown when it is missing."""
    build: Annotated[Literal["openmpi", "auto"], AnyCase] | None = None
    """`openmpi` compiles Open MPI 5 for the site's GPUs. `auto` does so if `gpu.vendor: auto` finds
    a GPU and its toolkit but no GPU-aware MPI, and the keys above name no MPI."""
    configure: Many[str] | None = None
    """For `build`: further options for Open MPI's configure, such as `--with-ucx=/opt/ucx`."""
    archive: Location | None = None
    """For `build`: another Open MPI 5 tarball, by URL or path. Default: the pinned release."""
    sha256: Sha256 | None = None
    """That archive's checksum."""

    @property
    def naming_keys(self) -> list[str]:
        """The keys that are set and name an MPI that the machine has."""
        keys = [key for key in ("home", "cc", "cxx") if getattr(self, key)]
        return keys if self.flavor in (None, "openmpi") else [*keys, "flavor"]

    @model_validator(mode="after")
    def _builds_or_names_one(self) -> Mpi:
        if self.build == "openmpi" and (keys := " and ".join(self.naming_keys)):
            raise ValueError(
                f"`build: openmpi` compiles its own MPI; remove either build or {keys}"
            )
        if bool(self.archive) != bool(self.sha256):
            raise ValueError(
                "archive and sha256 need each other; add the missing one (sha256sum prints the "
                "checksum)"
            )
        if not self.build and (self.archive or self.configure):
            raise ValueError("archive and configure need `build: openmpi`; add it")
        if any(option.startswith(("--prefix", "--libdir")) for option in self.configure or ()):
            raise ValueError("the MPI is installed in `releases`; remove --prefix and --libdir")
        return self


class Gpu(Section):
    vendor: Annotated[Literal["cuda", "rocm", "none", "auto"], AnyCase] = "none"
    """Default: follows from `archs`. `auto` uses this machine's GPU if the MPI can."""
    archs: Archs = ()
    """Architectures to compile for, such as `9.0`, `sm_90`, `8.6+PTX` or `gfx90a`."""
    per_node: Count = 1
    """GPUs in a compute node."""
    home: PathText | None = None
    """The CUDA or ROCm toolkit. Default: detected."""

    @model_validator(mode="before")
    @classmethod
    def _infer_vendor(cls, value: object) -> object:
        if isinstance(value, dict) and value.get("archs") and "vendor" not in value:
            return {**value, "vendor": vendor_of(str(value["archs"]))}
        return value

    @model_validator(mode="after")
    def _archs_suit_vendor(self) -> Gpu:
        if self.vendor not in ARCH_SYNTAX:
            return self
        example = ARCH_SYNTAX[self.vendor].example
        if not self.archs:
            raise ValueError(f"{self.vendor} needs archs; add archs: [{example}] or the like")
        for arch in self.archs:
            if not UNEXPANDED.match(arch) and vendor_of(arch) != self.vendor:
                raise ValueError(
                    f"{arch} in archs is for {vendor_of(arch)}, but vendor is {self.vendor}; "
                    f"write one such as {example}, or change vendor"
                )
        return self


class Library(Section):
    home: PathText | None = None
    """The prefix."""
    include: PathText | None = None
    """The headers' folder. Default: `include` in `home`."""
    lib: PathText | None = None
    """The libraries' folder. Default: `lib` or `lib64` in `home`."""

    @model_validator(mode="after")
    def _is_located(self) -> Library:
        if not self.home and not (self.include and self.lib):
            raise ValueError("write home, or both include and lib")
        return self

    @property
    def include_dir(self) -> str:
        return self.include or f"{self.home}/include"

    @property
    def lib_dir(self) -> str:
        return self.lib or f"{self.home}/lib"


class Blas(Library):
    kind: Annotated[Literal["openblas", "mkl", "blis", "nvpl", "flexiblas"], AnyCase] = "openblas"
    """Which BLAS this is."""


class BuildSettings(Section):
    strategy: Annotated[Literal["full", "backend"], AnyCase] = "full"
    """Compile all of PyTorch, or only its MPI backend against a stock wheel."""
    backend: Annotated[Literal["auto", "source", "buildkit"], AnyCase] = "auto"
    """Whose code serves `backend="mpi"`: the source's, behind a guard, or buildkit's. `auto` is
    `source` for the HiDL fork, a checkout, `--source` and a patched backend."""
    install: Annotated[Literal["wheel", "develop"], AnyCase] = "wheel"
    """`develop` gives an editable tree inside the build."""
    jobs: Jobs = "auto"
    """Compilers run at once. `auto` follows this job's cores and memory."""
    env: dict[VariableName, str] = {}
    """Further variables for the compile, such as `USE_XNNPACK: 0`."""
    requires: Many[PipRequirement] = ()
    """Further Python packages, or bounds on them, for the compile."""
    torch: TorchChoice | None = None
    """For `backend`: a version, a wheel's path or URL, or `installed` for the torch in `python`.
    Default: the release that matches the source."""
    index: Location | None = None
    """For `backend`: where to get that wheel. Default: PyTorch's index for the site's GPU."""

    @field_validator("env")
    @classmethod
    def _leaves_managed_variables(cls, env: dict[str, str]) -> dict[str, str]:
        taken = [name for name in env if name in MANAGED_VARIABLES]
        if taken:
            advice = (f"remove {name} and set `{MANAGED_VARIABLES[name]}`" for name in taken)
            raise ValueError("; ".join(advice))
        return env

    @property
    def is_full(self) -> bool:
        """Whether all of PyTorch is compiled, and not only a backend for a stock torch."""
        return self.strategy == "full"

    @model_validator(mode="after")
    def _develop_is_full(self) -> BuildSettings:
        if self.install == "develop" and self.strategy != "full":
            raise ValueError("install: develop needs strategy: full; remove one of them")
        return self


class Launch(Section):
    launcher: Program = "mpirun"
    """`mpirun`, `mpiexec`, `srun` or `ibrun`, by name or path. The MPI's own is preferred."""
    args: Many[str] = ()
    """Further arguments for the launcher, such as `--mpi=pmi2`."""
    env: dict[VariableName, str] = {}
    """Variables for every rank."""
    timeout: Count = 300
    """Seconds that the smoke test, or the check of the hosts before a launch, may take."""
    grace: Count = 30
    """Seconds that the ranks of `launch` get to save their work after SIGINT or SIGTERM."""
    cache: PathText = "/tmp"
    """A folder on each node's own disk, for Triton's, Inductor's and MIOpen's caches."""
    rack_pattern: str | None = None
    """A regular expression for the part of a host's name that tells its rack, such as `^x\\d+`."""
    binds: Many[PathText] = ()
    """Further folders to bind into a container, such as the data's."""

    @field_validator("rack_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error}); correct it") from None
        return pattern


class Cache(Section):
    wheels: PathText | None = None
    """A folder of finished wheels that a group shares. Whoever can write there is trusted."""
    compiler: Annotated[Literal["auto", "ccache", "sccache", "none"], AnyCase] = "auto"
    """`auto` takes ccache, or sccache if an `SCCACHE_` variable is set or ccache is missing."""
    env: dict[VariableName, str] = {}
    """Settings for ccache or sccache, such as `CCACHE_REMOTE_STORAGE`. Exported variables
    override them."""
    trees: PathText | None = None
    """A folder on the compiling node's own disk, to compile in. Default: the workspace."""


class Clean(Section):
    keep: Count = 3
    """How many proved builds to keep, newest first."""
    grace: WallTime | None = None
    """How long to keep a former `current`. Default: `scheduler.longest`, else 48 hours."""
    log_days: Count = 30
    """How many days to keep logs."""


class Nightly(Section):
    queue: WallTime = "12:00:00"
    """How long one job may wait in the queue before the night counts as not run."""
    lost_nights: Count = 3
    """Send a mail after this many nights in a row could not be run."""
    clean: bool = True
    """Whether each night ends with `clean`."""
    table: Annotated[Literal["auto", "crontab", "scrontab"], AnyCase] = "auto"
    """Where `--install-cron` writes. `auto` takes scrontab if crontab is missing or refuses."""
    scrontab: Many[_ScrontabOption] = ()
    """Options for scrontab's own job, such as `--qos=cron`."""


class Doctor(Section):
    skip: Many[Word] = ()
    """Names of checks to leave out."""


class Site(Section):
    schema_: Count = Field(default=SCHEMA, alias="schema", serialization_alias="schema")
    """The version of this format."""
    description: str = ""
    """One line for `sites`."""
    extends: str | None = None
    """A site to start from, by name or path. Mappings merge, and lists replace."""
    hosts: Many[str] = ()
    """Host name patterns, such as `*.vista.tacc.utexas.edu`, that select this site."""
    workspace: PathText | None = None
    """What can be remade: mirrors, trees, caches. Default: `~/.local/share/buildkit`."""
    releases: PathText | None = None
    """Builds, records, runs and `current`. Default: the workspace."""
    modules: Many[ModuleCommand] = ()
    """Modules to load, in order. Also `unload NAME`, `swap OLD NEW`, `use FOLDER`, `reset`."""
    python: Program | None = None
    """The Python to build for, 3.10 or later. Default: `python3`, else the tool's own."""
    source: Source = NO_SOURCE
    """Where PyTorch's source is. Required, except for buildkit's backend on `build.torch`."""
    patches: Many[Series] = ()
    """Shipped series by name, or patch files and folders of them by path."""
    compilers: Compilers = Compilers.model_construct()
    mpi: Mpi
    """The MPI. `{}` means the one that the modules or PATH provide."""
    gpu: Gpu = Gpu.model_construct()
    nccl: Library | None = None
    """The site's NCCL, or RCCL. Default: the one that PyTorch or ROCm brings."""
    cudnn: Library | None = None
    """The site's cuDNN, with the keys of `nccl`. Default: used if CMake finds one."""
    blas: Blas | None = None
    """The site's BLAS. Default: whichever CMake finds."""
    nvshmem: Library | None = None
    """The site's NVSHMEM, with the keys of `nccl`. Default: used if CMake finds one."""
    build: BuildSettings = BuildSettings.model_construct()
    cache: Cache = Cache.model_construct()
    launch: Launch = Launch.model_construct()
    scheduler: Scheduler | None = None
    permissions: Permissions | None = None
    """Who can use the builds. Default: your group, and others as the umask allows."""
    module: Module = Module.model_construct()
    clean: Clean = Clean.model_construct()
    nightly: Nightly = Nightly.model_construct()
    doctor: Doctor = Doctor.model_construct()
    rules: Many[PathText] = ()
    """Files of further rules for `diagnose`."""
    extras: Extras = {}
    """Further packages to build against this MPI and torch: names, or names with settings."""

    @field_validator("schema_")
    @classmethod
    def _is_known(cls, schema: int) -> int:
        if schema > SCHEMA:
            raise ValueError(f"this buildkit reads schema {SCHEMA}; upgrade it")
        return schema

    @field_serializer("source", mode="wrap")
    def _write_no_source_as_null(self, source: Source, write: Callable[[Source], Any]) -> Any:
        return write(source) if source.location else None

    @field_validator("source", mode="wrap")
    @classmethod
    def _read_null_as_no_source(cls, value: object, read: Callable[[object], Source]) -> Source:
        return NO_SOURCE if value is None else read(value)

    @property
    def own_patches(self) -> list[str]:
        """The entries of `patches` that are not shipped series."""
        return [entry for entry in self.patches if entry.startswith(("/", "$"))]

    @property
    def backend(self) -> BackendName:
        """`build.backend`, with `auto` resolved as far as the manifest alone can."""
        if self.build.backend != "auto":
            return self.build.backend
        source = self.source
        is_fork = _FORK_ADDRESS.search(source.location) or _FORK_REF.match(source.ref or "")
        # The backend strategy takes only patches to the source's backend.
        is_patched = self.own_patches and not self.build.is_full
        return "source" if source.path or is_fork or is_patched else "buildkit"

    @property
    def compiles_source(self) -> bool:
        return self.build.is_full or self.backend == "source"

    @property
    def needs_source(self) -> bool:
        """A source that is not compiled may still choose the torch, or hold edits to refuse."""
        return self.compiles_source or not self.build.torch or bool(self.source.path)

    @property
    def libraries(self) -> dict[str, Library]:
        """The libraries that the manifest names."""
        named = {name: getattr(self, name) for name in ("nccl", "cudnn", "blas", "nvshmem")}
        return {name: library for name, library in named.items() if library}

    @property
    def variable_sections(self) -> list[dict[str, str]]:
        """Every `env`, any of which may hold a secret."""
        extras = (extra.env for extra in self.extras.values())
        return [self.build.env, self.launch.env, self.cache.env, *extras]
