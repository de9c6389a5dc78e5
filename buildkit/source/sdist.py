"""A release's source from pip's index, through pip and so with the user's settings for it."""

from pathlib import Path

from packaging.utils import parse_sdist_filename

from buildkit.errors import CommandError
from buildkit.files import scratch_beside
from buildkit.lock.lockfile import SourcePin
from buildkit.machine.credentials import pip_logins
from buildkit.source.access import Access
from buildkit.source.archive import unpack
from buildkit.source.replay import LostSourceError, check_lock_value
from buildkit.source.snapshots import Snapshots
from buildkit.store.packages import pip

SDIST = "sdist"


def pin_sdist(
    name: str, version: str | None, python: str, access: Access, *, take_newest: bool = False
) -> SourcePin:
    """Without `version`, the release taken before stays, unless `take_newest` is set."""
    snapshots = Snapshots(access.cache)
    earlier = snapshots.recall([SDIST, name, version])
    if earlier and (version or access.offline or not take_newest):
        return earlier
    wanted, found = f"{name}=={version}" if version else name, ""
    access.require_network(f"The source of {wanted}")

    def fill(folder: Path) -> None:
        nonlocal found
        with scratch_beside(folder) as scratch:
            options = ["--no-input", "--no-deps", f"--no-binary={name}", f"--dest={scratch}"]
            with pip_logins([wanted], access.runner.with_cwd(scratch)) as (public, runner):
                command = [*pip(python), "download", *options, *public]
                done = runner.run(command, timeout=access.timeout, check=False)
            if not done.ok:
                raise CommandError(
                    f"pip could not get the source of {wanted}.",
                    fix="Check the version, and that pip reaches an index. If the index has only "
                    "wheels, or the package's setup.py imports torch, give the extra a git or "
                    "archive source.",
                    output=done.output,
                )
            (archive,) = scratch.iterdir()
            found = str(parse_sdist_filename(archive.name)[1])
            unpack(archive, (), access, folder)

    digest = snapshots.add(fill)
    pin = SourcePin(kind=SDIST, location=name, ref=found, snapshot=digest)
    snapshots.remember([SDIST, name, found], pin)
    return snapshots.remember([SDIST, name, version], pin)


def repeat_sdist(old: SourcePin, python: str, access: Access) -> SourcePin:
    snapshot = old.snapshot or ""
    check_lock_value(r"\w[\w.-]* \d[\w.+!]* [0-9a-f]{64}", f"{old.location} {old.ref} {snapshot}")
    if Snapshots(access.cache).borrow(snapshot, access.fallback_caches):
        return old
    if pin_sdist(old.location, old.ref, python, access).snapshot != old.snapshot:
        raise LostSourceError(
            f"The index has other files for {old.location} {old.ref} than that build had.",
            fix="Use the same index, or give a workspace that has the copy with --borrow.",
        )
    return old
