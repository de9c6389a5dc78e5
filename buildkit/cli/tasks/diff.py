import os

from invoke.exceptions import Exit

from buildkit.cli.command import command
from buildkit.cli.render.output import console, print_json


@command(
    a="A bundle, a record, a build (its folder, its id, `current` or SITE:ID), or a site.",
    b="What to compare it with, in any of the same forms.",
    site="The site in which to look up a build that is given only by its id.",
    all_="List every difference, including user names, folders, hosts and job ids.",
)
def diff(a: str, b: str, site: str = "", all_: bool = False, json_: bool = False) -> None:
    """Compare two builds, records, bundles or sites. Returns 1 if they differ.

    Example: buildkit diff ticket-4211.tar.gz vista
    """
    from buildkit.cli.render.diff import print_differences
    from buildkit.support.archive import printable
    from buildkit.support.comparison import compare
    from buildkit.support.views import open_view

    views = [open_view(name, os.environ, site) for name in (a, b)]
    found = compare(*views)
    real = [difference for difference in found if difference.weight != "noise"]
    titles = [printable(view.title) for view in views]
    if json_:
        sides = {"a": titles[0], "b": titles[1], "same": not real}
        print_json(sides | {"differences": found[: len(real)], "noise": found[len(real) :]})
    else:
        console().print(f"A: {titles[0]}\nB: {titles[1]}")
        print_differences(found, everything=all_)
    if real:
        raise Exit(code=1)
