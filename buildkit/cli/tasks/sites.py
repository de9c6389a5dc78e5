import os

from buildkit.cli.command import command
from buildkit.cli.render.output import print_json, print_rows
from buildkit.errors import InputError


@command()
def sites(json_: bool = False) -> None:
    """List the manifests that --site finds by name.

    Example: buildkit sites
    """
    from buildkit.site.manifest import load_manifest
    from buildkit.site.search import known_sites, site_folders

    listed = []
    for name, path in sorted(known_sites(site_folders(os.environ)).items()):
        try:
            description = load_manifest(name, os.environ).resolve(os.environ)[0].description
        except InputError as error:
            description = f"has errors: {error.message.splitlines()[0]}"
        listed.append({"name": name, "description": description, "path": str(path)})
    if json_:
        print_json({"sites": listed})
    else:
        print_rows((entry["name"], entry["description"]) for entry in listed)
