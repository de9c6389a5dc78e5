"""The folder of one reproduction. Nothing that a bundle says has a part in choosing it."""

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


class _Mark(Stored):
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
        """Writes nothing."""
        digest = file_digest(ticket.file)
        default = own_workspace(environ) / "reproductions" / f"{ticket.name}-{digest[:8]}"
        chosen = cls(folder or default, ticket.name, digest)
        mark = _Mark.load_if_intact(chosen._mark)
        is_taken = mark.ticket != digest if mark else any(chosen.folder.glob("[!.]*"))
        if is_taken or chosen.folder.is_file():
            raise InputError(
                f"{chosen.folder} holds other files.", fix="Give --workspace a new or empty folder."
            )
        return chosen

    def claim(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds a user's files.
        _Mark(ticket=self.digest).save(self._mark)

    @property
    def _mark(self) -> Path:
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
        """The environment for a torch that nobody compiled."""
        return self.folder / "venv"

    @property
    def bundle(self) -> Path:
        """Of the reproduction itself, for `diff`."""
        return self.folder / "here.tar.gz"

    @property
    def versions(self) -> Path:
        return self.folder / "versions.txt"
