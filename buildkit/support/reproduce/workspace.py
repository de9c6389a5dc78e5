"""The folder of one reproduction. No path in the bundle affects where it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Workspace:
    folder: Path
    site: str
    digest: str

    @classmethod
    def choose(cls, ticket: Ticket, folder: Path | None, environ: Mapping[str, str]) -> Workspace:
        """Picks the folder and refuses one that holds other files. It writes nothing."""
        digest = file_digest(ticket.file)
        default = own_workspace(environ) / "reproductions" / f"{ticket.name}-{digest[:8]}"
        chosen = cls(folder or default, ticket.name, digest)
        marker = _Marker.load_if_intact(chosen._marker)
        is_taken = marker.ticket != digest if marker else any(chosen.folder.glob("[!.]*"))
        if is_taken or chosen.folder.is_file():
            raise InputError(
                f"{chosen.folder} holds other files.", fix="Give --workspace a new or empty folder."
            )
        return chosen

    def claim(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds a user's files.
        _Marker(ticket=self.digest).save(self._marker)

    @property
    def _marker(self) -> Path:
        return self.folder / "reproduction.json"

    @property
    def layout(self) -> Layout:
        return Layout(self.site, self.folder / "workspace", self.folder / "workspace", logs=None)

    @property
    def manifest(self) -> Path:
        return self.folder / f"{self.site}.yaml"

    @property
    def source(self) -> Path:
        return self.folder / "source"

    @property
    def patches(self) -> Path:
        return self.folder / "patches"

    @property
    def launch(self) -> Path:
        """Where the ranks start, with the user's programs."""
        return self.folder / "launch"

    @property
    def stock(self) -> Path:
        """The virtual environment for a torch that is installed from an index."""
        return self.folder / "venv"

    @property
    def bundle(self) -> Path:
        """The bundle of the reproduction itself, for `diff`."""
        return self.folder / "here.tar.gz"

    @property
    def versions(self) -> Path:
        return self.folder / "versions.txt"
