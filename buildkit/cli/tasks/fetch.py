import functools
import os
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import absolute_path, open_reporter, open_site
from buildkit.cli.render.output import console, own_command, print_json, size_text
from buildkit.errors import InputError


@command(
    to="Download into this folder, which you then copy to a site that has no network.",
    arch="With --to, the site's CPU: x86_64, aarch64 or ppc64le. Repeatable. Default: x86_64 and "
    "aarch64 for a full build, and this machine's CPU for the backend strategy.",
    python="With --to, the site's Python, such as 3.12. Repeatable. Default: the version that "
    "the manifest names, else this machine's.",
    toolkit="With --to, the site's CUDA or ROCm version. Default: the one its modules name.",
    glibc="With --to, the site's glibc. Default: 2.28, as in RHEL 8.",
    with_tool="With --to, also download the Python packages that buildkit itself needs.",
)
def fetch(
    site: str = "",
    set_: Sequence[str] = (),
    ref: str = "",
    source: str = "",
    strategy: str = "",
    to: str = "",
    arch: Sequence[str] = (),
    python: Sequence[str] = (),
    toolkit: str = "",
    glibc: str = "",
    with_tool: bool = False,
    json_: bool = False,
) -> None:
    """Download the source and Python packages, so that `build --offline` needs no network.

    Example: buildkit fetch --site frontier
    """
    from buildkit.cli.render.outcome import run_and_show
    from buildkit.offline.export import Destination, fetch_to
    from buildkit.pipeline.operations import build_site
    from buildkit.pipeline.options import BuildOptions
    from buildkit.site.search import site_folders

    manifest = open_site(site, set_, ref=ref, source=source, strategy=strategy)
    destination = Destination(tuple(arch), tuple(python), toolkit, glibc, with_tool)
    if not to and destination != Destination():
        raise InputError(
            "--arch, --python, --toolkit, --glibc and --with-tool need --to.",
            fix="Add --to FOLDER.",
        )
    if not to:
        operation = functools.partial(build_site, manifest, os.environ, BuildOptions(until="fetch"))
        run_and_show(operation, manifest, site, set_, json_)
        return
    folder, out = absolute_path(to), console(stderr=json_)
    packed = fetch_to(folder, manifest, os.environ, destination, open_reporter(stderr=json_))
    if json_:
        print_json({"folder": folder, "bytes": packed.size, **packed.contents.model_dump()})
        return
    targets = " and ".join(map(str, packed.contents.targets))
    out.print(f"\n{folder} holds {size_text(packed.size)}, for {targets}.", style="bold")
    settings = (word for override in manifest.overrides for word in ("--set", override))
    site = manifest.name if manifest.path.parent in site_folders(os.environ) else manifest.path.name
    build = own_command("build", "--site", site, *settings, "--offline", "--from", to)
    out.print(f"Copy it to the site, and run this there:\n  {build}")
