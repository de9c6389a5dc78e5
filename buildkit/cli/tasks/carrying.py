"""The part of `fetch` that is for a site without a network."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.cli.output import console, own_command, print_json, size_text
from buildkit.errors import InputError

if TYPE_CHECKING:
    from buildkit.offline.export import Destination
    from buildkit.site.manifest import Manifest

FLAGS = {
    "to": "Write it all into this folder, to carry to a site that has no network.",
    "arch": "With --to, the site's CPU: x86_64, aarch64 or ppc64le. Repeatable. Default: the first "
    "two for a full build, and this machine's for a backend.",
    "python": "With --to, the site's Python, such as 3.12. Repeatable. Default: the version that "
    "the manifest names, else this machine's.",
    "toolkit": "With --to, the site's CUDA or ROCm version. Default: the one its modules name.",
    "glibc": "With --to, the site's glibc. Default: 2.28, as in RHEL 8.",
    "with_tool": "With --to, also bring the Python packages that buildkit itself needs.",
}


def fetch_into(to: str, manifest: Manifest, destination: Destination, *, as_json: bool) -> None:
    from buildkit.cli.progress import ConsoleReporter
    from buildkit.offline.export import fetch_to
    from buildkit.site.search import site_folders

    if not to:
        raise InputError(
            "--arch, --python, --toolkit, --glibc and --with-tool describe another machine.",
            fix="Add --to FOLDER.",
        )
    folder, out = Path(to).expanduser().absolute(), console(stderr=as_json)
    packed = fetch_to(folder, manifest, os.environ, destination, ConsoleReporter(out))
    if as_json:
        print_json({"folder": folder, "bytes": packed.size, **packed.contents.model_dump()})
        return
    targets = " and ".join(map(str, packed.contents.targets))
    out.print(f"\n{folder} holds {size_text(packed.size)}, for {targets}.", style="bold")
    settings = (word for override in manifest.overrides for word in ("--set", override))
    site = manifest.name if manifest.path.parent in site_folders(os.environ) else manifest.path.name
    build = own_command("build", "--site", site, *settings, "--offline", "--from", to)
    out.print(f"Copy it to the site, and there run:\n  {build}")
