"""What PyTorch's own build would download, read from the tree without running it."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from buildkit.lock.lockfile import Download, Patch
from buildkit.toolchain.build_variables import is_true

Read = Callable[[str], str | None]

#: The name of the patch that points CMake at the copies in the tree.
_REDIRECT = "downloads/aotriton.patch"
_FOLDER = "third_party/downloads"
_CLONING_SCRIPTS = (
    "tools/optional_submodules.py",
    "tools/build_pytorch_libs.py",
    "cmake/PreBuildSteps.cmake",
)
_PINS = ".ci/docker/ci_commit_pins"
_AOTRITON = "cmake/External/aotriton.cmake"
_AOTRITON_BASE = re.compile(r'"(\w+://[^"$]*/aotriton/(?:releases/download/)?)"')
_WITHOUT_AOTRITON = (
    "In build.env, set AOTRITON_INSTALLED_PREFIX, or set USE_FLASH_ATTENTION and "
    "USE_MEM_EFF_ATTENTION to 0."
)


@dataclass(frozen=True)
class WantedClone:
    path: str
    url: str
    ref: str


@dataclass
class BuildDownloads:
    clones: list[WantedClone] = field(default_factory=list)
    downloads: list[Download] = field(default_factory=list)
    redirect: list[Patch] = field(default_factory=list)
    #: What cannot be fetched in advance, each with advice on building without it.
    left_to_compile: dict[str, str] = field(default_factory=dict)


def own_patches(patches: Sequence[Patch]) -> list[Patch]:
    """A lock file's patches, without the one that `find_build_downloads` writes."""
    return [patch for patch in patches if patch.name != _REDIRECT]


def find_build_downloads(
    read: Read, variables: Mapping[str, str], toolkit: str | None
) -> BuildDownloads:
    """`variables` are the compile's. Without a `toolkit`, every version's files are listed."""

    def is_on(name: str, default: str = "1") -> bool:
        return is_true(variables.get(name, default))

    wanted = BuildDownloads()
    scripts = "\n".join(read(script) or "" for script in _CLONING_SCRIPTS)

    def clone(name: str, pin: str | None, *, marker: str) -> None:
        url = re.search(rf"\w+://[^\s\"']+/{name}(\.git)?(?=[\s\"'])", scripts)
        if url and pin and read(f"third_party/{name}/{marker}") is None:
            wanted.clones.append(WantedClone(f"third_party/{name}", url[0], pin.strip()))

    uses_nccl = is_on("USE_CUDA") and is_on("USE_NCCL") and is_on("USE_DISTRIBUTED")
    # 2.7.0 clones it whatever the settings.
    always = re.search(r"^    checkout_nccl\(\)", read(_CLONING_SCRIPTS[1]) or "", re.MULTILINE)
    if always or (uses_nccl and not is_on("USE_SYSTEM_NCCL", "0")):
        clone("nccl", _nccl_pin(read, variables), marker="Makefile")
    if uses_nccl and is_on("USE_NCCL_EP", "0"):
        clone("nccl-extensions", read("third_party/nccl_ep/pin.txt"), marker="README.md")
    if not is_on("USE_SYSTEM_EIGEN_INSTALL", "0") and not is_on("USE_SYSTEM_LIBS", "0"):
        clone("eigen", read("third_party/eigen_pin.txt"), marker="Eigen/Core")
    has_own = {"AOTRITON_INSTALLED_PREFIX", "PYTORCH_AOTRITON_BASE_URL"} & variables.keys()
    has_attention = is_on("USE_FLASH_ATTENTION") or is_on("USE_MEM_EFF_ATTENTION")
    if is_on("USE_ROCM", "0") and has_attention and not has_own and (text := read(_AOTRITON)):
        _add_aotriton(wanted, text, read, variables, toolkit)
    return wanted


def _nccl_pin(read: Read, variables: Mapping[str, str]) -> str | None:
    """PyTorch chooses NCCL's version by these variables, and not by the toolkit that it finds."""
    asked = variables.get("DESIRED_CUDA") or variables.get("CUDA_VERSION") or ""
    digits = "".join(asked.removeprefix("cu").split(".")[:2])
    own = [f"nccl-cu{digits}", f"nccl-cu{digits[:2]}"] if digits.isdigit() else []
    pins = (read(f"{_PINS}/{name}.txt") for name in [*own, "nccl", "nccl-cu12"])
    return next(filter(None, pins), None)


def _add_aotriton(
    wanted: BuildDownloads, text: str, read: Read, variables: Mapping[str, str], toolkit: str | None
) -> None:
    code = re.sub(r"#.*", "", text)

    def values(name: str) -> list[str]:
        found = re.search(rf"\b__AOTRITON_{name}((?:\s+\"[^\"]*\")+)", code)
        return re.findall(r'"([^"]+)"', found[1]) if found else []

    version = values("VER")
    lists = (values(f"{name}_LIST") for name in ("MANYLINUX", "ROCM", "SHA256"))
    runtimes = list(zip(*lists, strict=False))
    if not version and len(old := (read(".ci/docker/aotriton_version.txt") or "").split()) >= 5:
        version, runtimes = old[:1], [(old[1], old[2], old[4])]  # 2.5 and 2.6
    images = dict(zip(values("IMAGE_LIST"), values("IMAGE_SHA256_LIST"), strict=False))
    base = _AOTRITON_BASE.search(code)
    # Since the kernels have archives of their own, an unlisted ROCm compiles AOTriton from git.
    is_unlisted = images and toolkit and f"rocm{toolkit}" not in [r[1] for r in runtimes]
    from_git = is_unlisted or "AOTRITON_INSTALL_FROM_SOURCE" in variables
    if from_git or not (base and version and runtimes):
        wanted.left_to_compile["AOTriton"] = _WITHOUT_AOTRITON
        return
    if toolkit and not images:  # Each holds all kernels. CMake takes the nearest.
        ours = Version(toolkit)
        older = [r for r in runtimes if Version(r[1].removeprefix("rocm")) <= ours]
        runtimes = older[-1:] or runtimes[:1]
    # ROCm runs on no other CPU.
    files = {f"{linux}_x86_64-{rocm}-shared": sha256 for linux, rocm, sha256 in runtimes}
    archs = variables.get("PYTORCH_ROCM_ARCH", "")
    for image, sha256 in images.items():
        if re.search(re.escape(image.removeprefix("amd-gfx")).replace("x", "."), archs):
            files[f"images-{image}"] = sha256
    stem = f"{version[0]}/aotriton-{version[0]}{''.join(values('BUILD_VARIANTS'))}"
    for name, sha256 in files.items():
        file = f"{stem}-{name}.tar.{(values('Z') or ['gz'])[0]}"
        wanted.downloads.append(
            Download(path=f"{_FOLDER}/{file}", url=base[1] + file, sha256=sha256)
        )
    # CMake still chooses the archive and checks its sum, as it would after a download.
    local = text.replace(base[0], f'"${{PROJECT_SOURCE_DIR}}/{_FOLDER}/"')
    before, after = (side.splitlines(keepends=True) for side in (text, local))
    change = difflib.unified_diff(before, after, f"a/{_AOTRITON}", f"b/{_AOTRITON}", n=1)
    wanted.redirect.append(Patch(name=_REDIRECT, text="".join(change)))
