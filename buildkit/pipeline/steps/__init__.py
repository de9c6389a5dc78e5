"""The steps of a build, in their order. `plan`, `plan --script`, local runs and jobs use these."""

from __future__ import annotations

from typing import Any

from buildkit.pipeline.contexts import CompileContext, LockContext, ProofContext
from buildkit.pipeline.steps.base import Step
from buildkit.pipeline.steps.compile import Compile
from buildkit.pipeline.steps.configure import Configure
from buildkit.pipeline.steps.fetch import Fetch
from buildkit.pipeline.steps.hipify import Hipify
from buildkit.pipeline.steps.install import Install
from buildkit.pipeline.steps.mpi import BuildMpi
from buildkit.pipeline.steps.patch import ApplyPatches
from buildkit.pipeline.steps.preflight import Preflight
from buildkit.pipeline.steps.promote import Promote
from buildkit.pipeline.steps.smoke import Smoke
from buildkit.pipeline.steps.verify import Verify

#: These steps run on the login node, and again in each compile job to add that node's toolchain.
LOCK_STEPS: list[Step[LockContext]] = [Preflight(), BuildMpi(), Fetch()]
COMPILE_STEPS: list[Step[CompileContext]] = [
    ApplyPatches(),
    Hipify(),
    Configure(),
    Compile(),
    Install(),
]
PROOF_STEPS: list[Step[ProofContext]] = [Verify(), Smoke(), Promote()]
STEPS: list[Step[Any]] = [*LOCK_STEPS, *COMPILE_STEPS, *PROOF_STEPS]
STEP_NAMES = [step.name for step in STEPS]


def names_until(last: str) -> list[str]:
    return STEP_NAMES[: STEP_NAMES.index(last) + 1]
