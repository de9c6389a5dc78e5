"""A plan as a bash script: the same commands and variables, without the caches and the store."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Callable, Mapping, Sequence

from buildkit import shipped
from buildkit.machine.modules import FIND_MODULE_COMMAND
from buildkit.pipeline.strategies.backend import PAYLOAD, Backend
from buildkit.plan.plan import make_plan
from buildkit.redaction import REMOVED, Redactor
from buildkit.site.manifest import Manifest
from buildkit.site.model import Source
from buildkit.site.variables import UNEXPANDED
from buildkit.source.addresses import without_credentials
from buildkit.source.patches import Series
from buildkit.toolchain.build_variables import SEARCH_PATHS

_CRAY_LIBRARY_PATH = """\
[ -z "${CRAY_LD_LIBRARY_PATH:-}" ] ||
    export LD_LIBRARY_PATH=$CRAY_LD_LIBRARY_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"""
_SUITS = """\
suits() {
    python -c 'import sys; from packaging import specifiers, version
release = version.Version(open("version.txt").read()).base_version
sys.exit(release not in specifiers.SpecifierSet(sys.argv[1]))' "$1"
}"""
_FULL = """\
if [ -f requirements.txt ]; then python -m pip install -r requirements.txt; fi
python -m pip install build setuptools wheel
{hipify}printf 'set(MPI_%s_COMPILER [[%s]] CACHE STRING "")\\n' C "$mpicc" CXX "$mpicxx" >mpi.cmake
export CMAKE_TOOLCHAIN_FILE=$PWD/mpi.cmake CMAKE_REQUIRE_FIND_PACKAGE_MPI=ON
python -m build --wheel --no-isolation --skip-dependency-check --outdir ../wheel"""
_BACKEND = """\
python -m pip install numpy {torch}
python -c 'import json, sys; json.dump(dict(source=".", build="../build", output="../wheel",
    cxx=[sys.argv[1]], compile_flags=[], link_flags=[], jobs=int(sys.argv[2]), gpu=sys.argv[3],
    version="0"), open("../settings.json", "w"))' "$mpicxx" "$MAX_JOBS" {gpu}
{hipify}python {maker} ../settings.json"""
_PROVE = """\
cd ..
python -m pip install wheel/*.whl
{launcher} -n 2 {args}python {payload} allreduce {device} | tee smoke.log
[ "$(grep '"ranks": 2' smoke.log | grep -cv '"exact": false')" = 2 ]"""


def as_script(manifest: Manifest, environ: Mapping[str, str], series: Sequence[Series]) -> str:
    """The script holds no secret. It reads each from its environment, and stops without it."""
    redactor = Redactor(environ, *manifest.resolve(environ)[0].variable_sections)
    # A manifest's ${TOKEN} stays as it is written.
    secrets = {name for name, value in redactor.variables(environ).items() if REMOVED in value}
    plan = make_plan(manifest, {**environ, **{name: f"${{{name}}}" for name in secrets}})
    site, unset = plan.site, {variable.name for variable in plan.unset} | secrets
    numbers = itertools.count(1)

    def word(text: str) -> str:
        """Quoted, except for secrets and the variables that only the cluster can fill in."""
        first, *others = redactor.text(text).split(REMOVED)
        for other in others:
            unset.add(name := f"SECRET_{next(numbers)}")
            first += f"${{{name}}}{other}"
        parts = UNEXPANDED.split(first)
        for index in range(1, len(parts), 2):
            is_unset = parts[index] in unset
            parts[index] = f'"${{{parts[index]}:?}}"' if is_unset else f"'${{{parts[index]}}}'"
        quoted = (p if i % 2 else p and shlex.quote(p) for i, p in enumerate(parts))
        return "".join(quoted) or "''"

    def exports(variables: dict[str, str]) -> list[str]:
        inherited = {name: f'"${{{name}:+:${name}}}"' for name in SEARCH_PATHS}
        return [
            f'export {name}="${{{name}:?holds a secret, so export it first}}"'
            if REMOVED in value
            else f"export {name}={word(value)}{inherited.get(name, '')}"
            for name, value in redactor.variables(variables).items()
        ]

    lines = ["#!/bin/bash", f"# Builds {plan.name!r} in a new folder below the current one."]
    lines += [f"# It leaves out the extras: {', '.join(site.extras)}."] if site.extras else []
    lines += ["set -eo pipefail", *([FIND_MODULE_COMMAND.rstrip()] if site.modules else [])]
    # A module for the site's own MPI may set MPI_HOME too, and must not replace the user's.
    kept = {v.name: f"buildkit_{v.name}" for v in plan.unset if v.key.startswith("mpi.")}
    if site.modules:
        lines += [f"{copy}=${{{name}:-}}" for name, copy in kept.items()]
        lines += [" ".join(["module", *map(word, shlex.split(one))]) for one in site.modules]
        lines += [f"{name}=${{{copy}:-${{{name}:-}}}}" for name, copy in kept.items()]
        lines += [_CRAY_LIBRARY_PATH]
    if site.mpi.home:
        home = site.mpi.home
        libraries = f"{home}/lib:{home}/lib64"
        # The last two serve an MPI that was unpacked elsewhere than its wrappers say.
        paths = {"PATH": f"{home}/bin", "LD_LIBRARY_PATH": libraries}
        lines += exports(paths | {"CPATH": f"{home}/include", "LIBRARY_PATH": libraries})
    cc = site.mpi.cc or ("cc" if site.mpi.flavor == "cray" else "mpicc")
    cxx = site.mpi.cxx or ("CC" if cc == "cc" else "mpicxx".join(cc.rsplit("mpicc", 1)))
    lines += [f"mpicc=$(command -v {word(cc)})", f"mpicxx=$(command -v {word(cxx)})"]
    lines += exports(plan.env)
    lines += ['cd "$(mktemp -d "$PWD/pytorch-build.XXXXXX")"']
    lines += [f"{word(site.python or 'python3')} -m venv venv", ". venv/bin/activate"]
    lines += [*_source_lines(site.source.fallback or site.source, word), "cd pytorch"]
    is_full = site.build.strategy == "full"
    only = "" if is_full else "".join(f" --include={path}" for path in Backend.source_files)
    lines += ["python -m pip install packaging", _SUITS] if series else []
    for patch, versions in (entry for one in series for entry in one.patches):
        lines.append(
            f"! suits {shlex.quote(str(versions))} || "
            f"printf %s {shlex.quote(redactor.patch(patch.text, message_only=True))} | "
            f"GIT_DIR=/dev/null git apply{only}"
        )
    is_rocm, maker = site.gpu.vendor == "rocm", shlex.quote(str(PAYLOAD / "make_wheel.py"))
    if is_full:
        lines += [_FULL.format(hipify="python tools/amd_build/build_amd.py\n" * is_rocm)]
    else:
        wanted = site.build.torch or ""
        named = word(wanted if wanted.endswith(".whl") else f"torch=={wanted}")
        torch = named if wanted not in ("", "installed") else '"torch==$(sed s/a0// version.txt)"'
        hipify = f"python {maker} --hipify ../settings.json\n" * is_rocm
        lines += [_BACKEND.format(torch=torch, gpu=site.gpu.vendor, hipify=hipify, maker=maker)]
    lines += exports(site.launch.env)
    prove = _PROVE.format(
        launcher=word(site.launch.launcher),
        args="".join(f"{word(argument)} " for argument in redactor.data(site.launch.args)),
        payload=shlex.quote(str(shipped.PAYLOAD / "run.py")),
        device="gpu" if site.gpu.vendor in ("cuda", "rocm") else "cpu",
    )
    return "\n".join([*lines, prove, ""])


def _source_lines(source: Source, word: Callable[[str], str]) -> list[str]:
    location = word(without_credentials(source.location))
    if source.git:
        refs = (source.ref, *source.ref_fallbacks) if source.ref else ()
        checkouts = " || ".join(f"git -C pytorch checkout {word(ref)} --" for ref in refs)
        # Some login nodes allow a user only 100 threads.
        return [
            f"git -c pack.threads=2 clone -- {location} pytorch",
            *([checkouts] if checkouts else []),
            "git -C pytorch -c pack.threads=2 submodule update --init --recursive --jobs 4",
        ]
    if source.path:
        return [f"cp -a {location}/. pytorch"]
    if source.debian:
        return [f"apt-get source --download-only {location}", "dpkg-source -x ./*.dsc pytorch"]
    return [
        f"{'cp' if source.location.startswith('/') else 'curl -fL'} {location} "
        f"{'' if source.location.startswith('/') else '-o '}archive",
        f"echo '{source.sha256}  archive' | sha256sum --check",
        "mkdir pytorch",
        "tar -xf archive -C pytorch --strip-components=1",
    ]
