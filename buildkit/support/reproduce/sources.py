"""Recreating the user's checkout and package versions in the workspace."""

from __future__ import annotations

import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from buildkit.files import remove, scratch_beside, write_atomically
from buildkit.lock.lockfile import SourcePin
from buildkit.pipeline.events import Reporter
from buildkit.site.model import Site
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.source.git import mark_commit
from buildkit.source.kinds import export_source, pin_source
from buildkit.source.project import Project
from buildkit.source.replay import repeat_source
from buildkit.support.archive import is_plain_path
from buildkit.support.reproduce.plan import ReproductionPlan


def with_users_checkout(plan: ReproductionPlan, access: Access, reporter: Reporter) -> Site:
    """Makes an editable checkout with the bundle's edits, and returns a site that builds it."""
    site, theirs, bundle = plan.site, plan.ticket.source, plan.ticket.bundle
    checkout = plan.workspace.source
    if not (theirs and bundle and (site.source.git or site.source.path == str(checkout))):
        return site
    if checkout.exists():
        reporter.note(f"Using {checkout} as it is. Delete it to restore the user's version.")
    else:
        with scratch_beside(checkout) as tree:
            if site.source.git:
                if theirs.commit and not plan.overrides("source.ref"):
                    pin = SourcePin(kind="git", location=site.source.location, commit=theirs.commit)
                    pin = repeat_source(pin, site.source, access)
                else:
                    pin = pin_source(site.source, access)
                export_source(pin, access, tree)
                if not theirs.empty_submodules:  # With git there, `fetch` would refuse those.
                    mark_commit(pin, access, tree, whole=True)
                for submodule in pin.submodules:
                    if submodule.path in theirs.empty_submodules and is_plain_path(submodule.path):
                        remove(tree / submodule.path)
                        (tree / submodule.path).mkdir(parents=True)
            bundle.apply_source(tree)
            tree.rename(checkout)
    return site.model_copy(update={"source": Source(path=str(checkout))})


def pip_constraints(plan: ReproductionPlan, reporter: Reporter) -> dict[str, str]:
    """For an install without a lock file: a PIP_CONSTRAINT that pins the user's versions."""
    torch, file = plan.ticket.torch, plan.workspace.versions
    if not (plan.ticket.is_by_hand and torch):
        return {}
    if not file.exists():
        versions = {n: v for n, v in torch.packages.items() if _is_pinnable(n, v)}
        python = {"python_version": torch.python_version.rpartition(".")[0] or "3"}
        for requirement in map(Requirement, _requirements(plan)):
            if requirement.marker and not requirement.marker.evaluate(python):
                continue
            name = canonicalize_name(requirement.name)
            if name in versions and not requirement.specifier.contains(versions[name], True):
                reporter.note(
                    f"The build needs {requirement}, so the user's version, {versions.pop(name)}, "
                    "is not used."
                )
        lines = (f"{name}=={version}\n" for name, version in sorted(versions.items()))
        write_atomically(
            file, "# The user's versions. Remove one that pip cannot find.\n" + "".join(lines)
        )
    return {"PIP_CONSTRAINT": f"{file.as_uri()} {plan.environ.get('PIP_CONSTRAINT', '')}".strip()}


def _is_pinnable(name: str, version: str) -> bool:
    """Whether to pin it. No index has local versions, and pip's version does not matter."""
    try:
        is_plain = re.fullmatch(r"[a-z0-9][a-z0-9-]*", name) and not Version(version).local
    except InvalidVersion:
        return False
    return bool(is_plain) and name not in ("torch", "pip") and version == version.strip()


def _requirements(plan: ReproductionPlan) -> list[str]:
    tree = plan.workspace.source
    project = Project.in_folder(tree)
    return [*project.build_requirements(), *project.run_requirements()] if tree.exists() else []
