import os
from collections.abc import Sequence

from invoke.exceptions import Exit

from buildkit.cli.command import command
from buildkit.cli.flags import open_site, parse_count
from buildkit.cli.render.output import console, print_json, print_rows, size_text
from buildkit.errors import BuildkitError


@command(
    keep="How many proved builds to keep. Default: the manifest's clean.keep.",
    mutable="Also delete develop installs, with their edits, and builds made with build.torch: "
    "installed.",
    trees="Also delete the site's source trees, with their object files.",
    caches="Also delete the workspace's mirrors, packages, wheels and compiler cache.",
    dry_run="Show what would be deleted, and delete nothing.",
)
def clean(
    site: str = "",
    set_: Sequence[str] = (),
    keep: str = "",
    mutable: bool = False,
    trees: bool = False,
    caches: bool = False,
    dry_run: bool = False,
    json_: bool = False,
) -> None:
    """Delete old builds, old logs and the leftovers of killed runs, unless they may be in use.

    Example: buildkit clean --site vista --keep 5 --dry-run
    """
    from buildkit.cleanup.clean import CleanOptions, clean_site

    options = CleanOptions(
        keep=parse_count(keep, "--keep", 999_999_999, least=0),
        mutable=mutable,
        trees=trees,
        caches=caches,
        dry_run=dry_run,
    )
    done = clean_site(open_site(site, set_), os.environ, options)
    if json_:
        print_json({**vars(done), "freed": done.freed, "dry_run": dry_run})
    else:
        verbs = {"keep" if dry_run else "kept": done.kept}
        verbs |= {"delete" if dry_run else "deleted": done.removed, "FAILED": done.failed}
        print_rows(
            [verb, item.kind, f"{size_text(item.size):>9}", f"{item.name}: {item.reason}"]
            for verb, items in verbs.items()
            for item in items
        )
        freed = f"{'Would free' if dry_run else 'Freed'} {size_text(done.freed)}."
        console().print(freed if done.removed or done.failed else "Nothing to delete.")
    if done.failed:
        raise Exit(code=BuildkitError.exit_code)
