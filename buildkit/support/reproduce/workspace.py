"""The folder of one reproduction. No path in the bundle affects where it is."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import file_digest
from buildkit.formats import Stored
from buildkit.site.layout import Layout, layout_of
from buildkit.site.model import Site
from buildkit.support.reproduce.ticket import Ticket


class _Marker(Stored):
    FORMAT = "buildkit-reproduction"

    #: The SHA-256 of the bundle or record.
    ticket: str


def own_workspace(environ: Mapping[str, str]) -> Path:
    scratch = environ.get("SCRATCH")
    nowhere = Site.model_construct(workspace=scratch and f"{scratch}/buildkit")
    return layout_of("", nowhere, environ).workspace


class Workspace:
    def __init__(self, ticket: Ticket, folder: Path | None, environ: Mapping[str, str]) -> None:
        """Picks the folder and refuses one that holds other files. It writes nothing."""
        self._digest = file_digest(ticket.file)
        default = own_workspace(environ) / "reproductions" / f"{ticket.name}-{self._digest[:8]}"
        self.folder = folder = folder or default
        self.layout = Layout(ticket.name, folder / "workspace", folder / "workspace", logs=None)
        self.manifest = folder / f"{ticket.name}.yaml"
        self.source = folder / "source"
        self.patches = folder / "patches"
        self.versions = folder / "versions.txt"
        #: Where the ranks start, with the user's programs.
        self.launch = folder / "launch"
        #: The virtual environment for a torch that is installed from an index.
        self.stock = folder / "venv"
        #: The bundle of the reproduction itself, for `diff`.
        self.bundle = folder / "here.tar.gz"
        self._marker = folder / "reproduction.json"
        marker = _Marker.load_if_intact(self._marker)
        is_taken = marker.ticket != self._digest if marker else any(folder.glob("[!.]*"))
        if is_taken or folder.is_file():
            raise InputError(
                f"{folder} holds other files.", fix="Give --workspace a new or empty folder."
            )

    def create(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds a user's files.
        _Marker(ticket=self._digest).save(self._marker)
