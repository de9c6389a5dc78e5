"""The build variables, under the names that PyTorch's build really reads."""

from pathlib import Path

from buildkit.gpu import VENDORS, gpu_vendor
from buildkit.machine.environment import SYSTEM_PATH, join_paths
from buildkit.site.model import Site
from buildkit.toolchain.host_probe import Toolchain

_ALWAYS = {
    "USE_DISTRIBUTED": "1",
    "USE_MPI": "1",
    "USE_XPU": "0",
    "BUILD_TEST": "0",
    "BUILD_MOBILE_BENCHMARK": "0",
    "BUILD_MOBILE_TEST": "0",
    # Without it CMake 4 refuses several of PyTorch's vendored projects.
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
}
#: PyTorch's name for each BLAS, and the variable that its Find module reads.
_BLAS = {
    "openblas": ("OpenBLAS", "OpenBLAS_HOME"),
    "mkl": ("MKL", "INTEL_MKL_DIR"),
    "blis": ("BLIS", "BLIS_HOME"),
    "nvpl": ("NVPL", "nvpl_ROOT"),
    "flexiblas": ("FlexiBLAS", "FlexiBLAS_HOME"),
}
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CMAKE_PREFIX_PATH")


def intended_variables(site: Site) -> dict[str, str]:
    """Returns the build variables that follow from the manifest alone."""
    vendor, c, cxx = gpu_vendor(site), site.compilers.c, site.compilers.cxx
    uses_gpu = "1" if vendor else "0"
    variables = {
        **_ALWAYS,
        **{each.use_variable: "1" if each is vendor else "0" for each in VENDORS.values()},
        "USE_CUDA_MPI": uses_gpu,
        "USE_NCCL": uses_gpu,
        "CC": c,
        "CXX": cxx,
        "CMAKE_C_COMPILER": c,
        "CMAKE_CXX_COMPILER": cxx,
    }
    if vendor:
        variables[vendor.archs_variable] = ";".join(site.gpu.archs)
        variables |= vendor.build_variables(site)
    if site.mpi.home:
        variables["MPI_HOME"] = site.mpi.home
    variables |= _library_variables(site)
    homes = [site.mpi.home, *(library.home for library in site.libraries.values())]
    if prefixes := join_paths(*filter(_is_own_prefix, homes)):
        variables["CMAKE_PREFIX_PATH"] = prefixes
    return overlay(variables, site.build.env)


def is_true(value: str | None) -> bool:
    """As CMake reads a switch."""
    return (value or "").strip().upper() in ("1", "ON", "TRUE", "YES", "Y")


def _is_own_prefix(home: str | None) -> bool:
    """/usr at the front of a search path would hide everything that the modules bring."""
    return bool(home) and home not in ("/", "/usr")


def _library_variables(site: Site) -> dict[str, str]:
    variables: dict[str, str] = {}
    if site.nccl:
        variables |= {
            "USE_SYSTEM_NCCL": "1",
            "NCCL_INCLUDE_DIR": site.nccl.include_dir,
            "NCCL_LIB_DIR": site.nccl.lib_dir,
        }
    if site.cudnn:
        variables |= {
            "USE_CUDNN": "1",
            "CUDNN_INCLUDE_DIR": site.cudnn.include_dir,
            "CUDNN_LIB_DIR": site.cudnn.lib_dir,
            "CUDNN_LIBRARY": site.cudnn.lib_dir,
        }
    if site.nvshmem:
        home = site.nvshmem.home or str(Path(site.nvshmem.lib_dir).parent)
        variables |= {"USE_NVSHMEM": "1", "NVSHMEM_HOME": home}
    if site.blas:
        name, hint = _BLAS[site.blas.kind]
        variables |= {"BLAS": name, hint: site.blas.home or str(Path(site.blas.lib_dir).parent)}
    return variables


def overlay(base: dict[str, str], over: dict[str, str]) -> dict[str, str]:
    """`over` wins, except that a search path keeps the entries of `base` behind its own."""
    joined = {name: join_paths(over[name], base.get(name)) for name in SEARCH_PATHS if name in over}
    return base | over | joined


def pinned_site(site: Site, toolchain: Toolchain) -> Site:
    """Returns the site with the detected paths filled in."""
    located = {
        name: site.libraries[name].model_copy(
            update={"include": found.include_dir, "lib": found.lib_dir}
        )
        for name, found in toolchain.libraries.items()
    }
    compilers = {"c": toolchain.c.path, "cxx": toolchain.cxx.path}
    home = toolchain.toolkit.home if toolchain.toolkit else None
    return site.model_copy(
        update={
            **located,
            "compilers": site.compilers.model_copy(update=compilers),
            "mpi": site.mpi.model_copy(update={"home": toolchain.mpi.home}),
            "gpu": site.gpu.model_copy(update={"home": home}),
        }
    )


def run_time_paths(toolchain: Toolchain) -> dict[str, str]:
    """The folders that programs linked with this toolchain need in front of their paths."""
    homes = [toolchain.mpi.home, toolchain.toolkit.home if toolchain.toolkit else None]
    own_libraries = (found.lib_dir for found in toolchain.libraries.values())
    paths = {
        "PATH": join_paths(*(f"{home}/bin" for home in homes if _is_own_prefix(home))),
        "LD_LIBRARY_PATH": join_paths(
            *toolchain.mpi.lib_dirs,
            *(folder for folder in own_libraries if not folder.startswith("/usr/lib")),
            *(toolchain.toolkit.lib_dirs if toolchain.toolkit else ()),
        ),
    }
    return {name: value for name, value in paths.items() if value}


def build_variables(
    site: Site, toolchain: Toolchain, from_modules: dict[str, str]
) -> dict[str, str]:
    """All that a compile sees, apart from pass-through variables and the workspace's paths."""
    variables = overlay({"PATH": SYSTEM_PATH} | from_modules, run_time_paths(toolchain))
    if toolchain.toolkit and toolchain.toolkit.lib_dirs:
        # The linker looks for cudadevrt and the like only here.
        variables = overlay(variables, {"LIBRARY_PATH": join_paths(*toolchain.toolkit.lib_dirs)})
    if toolchain.toolkit and toolchain.toolkit.sysroot != toolchain.toolkit.home:
        variables = overlay(variables, {"CMAKE_PREFIX_PATH": toolchain.toolkit.sysroot})
    if toolchain.toolkit and (math := toolchain.toolkit.math_home):
        # PyTorch's CMake finds these libraries, but never adds their headers to a command.
        variables = overlay(variables, {"CPATH": f"{math}/include", "CMAKE_PREFIX_PATH": math})
    variables = overlay(variables, intended_variables(pinned_site(site, toolchain)))
    if gtl := toolchain.mpi.gtl_link_flags:
        variables["LDFLAGS"] = " ".join([variables.get("LDFLAGS", ""), *gtl]).strip()
    return variables
