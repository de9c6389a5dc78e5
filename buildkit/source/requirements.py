"""The requirements of the wheel that a source will build, asked of its own build backend."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from buildkit import shipped
from buildkit.errors import CommandError
from buildkit.files import digest_of, scratch_beside
from buildkit.formats import Stored
from buildkit.lock.lockfile import PackageSet, Patch, SourcePin
from buildkit.payload.redactor import Redactor
from buildkit.process import Runner
from buildkit.source.access import Access
from buildkit.source.kinds import export_source
from buildkit.source.patches import apply_patches
from buildkit.source.project import Project
from buildkit.store.packages import Wheelhouse
from buildkit.toolchain.build_variables import SEARCH_PATHS, overlay

_SECONDS = 900
#: Files that a build backend opens, and that do not affect the requirements.
_IRRELEVANT = re.compile(r"(third_party|torchgen|aten|tools/autograd)/.*|.*\.(pyc|md)")


class _BackendAnswer(Stored):
    FORMAT = "buildkit-requirements"

    requirements: list[str]
    #: A digest of each file that the backend read.
    files: dict[str, str]


@dataclass(frozen=True)
class FetchedProject(Project):
    """A source that is in the workspace, so that it can be run. `read` gives it as patched."""

    source: SourcePin
    patches: Sequence[Patch]
    #: The compile's variables, from which PyTorch computes some requirements.
    variables: Mapping[str, str]
    wheelhouse: Wheelhouse
    access: Access

    def wheel_requirements(self, build_packages: PackageSet) -> list[str]:
        """The answer needs the whole tree, so it is cached until a file that it read changes."""
        if (declared := self.static_requirements()) is not None:
            return declared
        settings = Redactor(self.variables).variables(self.variables)
        question = [
            self.wheelhouse.python.version,
            [package.sha256 for package in build_packages.packages],
            {name: value for name, value in settings.items() if name not in SEARCH_PATHS},
            self._digests(["pyproject.toml", "setup.py"]),
        ]
        kept = self.access.cache / "packages" / f"requirements-{digest_of(question)[:16]}.json"
        answer = _BackendAnswer.load_if_intact(kept)
        if not answer or answer.files != self._digests(list(answer.files)):
            answer = self._ask(build_packages)
            answer.save(kept)
        return answer.requirements

    def _digests(self, files: Sequence[str]) -> dict[str, str]:
        return {file: digest_of(self.read(file)) for file in files}

    def _ask(self, build_packages: PackageSet) -> _BackendAnswer:
        venv = self.wheelhouse.shared_venv(build_packages)
        system = self._table("build-system")
        backend = system.get("build-backend", "setuptools.build_meta")
        backend_path = system.get("backend-path", [])
        with scratch_beside(self.access.cache / "metadata") as scratch:
            tree, output = scratch / "pytorch", scratch / "answer.json"
            export_source(self.source, self.access, tree)
            apply_patches(self.patches, tree, self.access.runner)
            own = {
                "PATH": str(venv / "bin"),
                "GIT_CEILING_DIRECTORIES": str(scratch),
                "LC_ALL": "C.UTF-8",
                # NumPy would start a thread for each core, which a login node does not allow.
                "OPENBLAS_NUM_THREADS": "1",
            }
            env = overlay(overlay(dict(self.access.runner.env), dict(self.variables)), own)
            script = shipped.PAYLOAD / "wheel_requirements.py"
            done = Runner(env, self.access.runner.log, tree).run(
                [venv / "bin/python", "-IB", script, backend, output, *backend_path],
                timeout=_SECONDS,
                check=False,
            )
            if not done.ok:
                raise CommandError(
                    f"The source's build backend, {backend}, {done.ending} when it was asked for "
                    "the wheel's requirements.",
                    fix="The compile would fail too. Correct the source or build.env, or add a "
                    "missing package to build.requires.",
                    output=done.output,
                )
            reply = json.loads(output.read_text())
        requirements = map(Requirement, reply["requirements"])
        return _BackendAnswer(
            requirements=[str(one) for one in requirements if "extra ==" not in str(one.marker)],
            files=self._digests([f for f in reply["files"] if not _IRRELEVANT.fullmatch(f)]),
        )
