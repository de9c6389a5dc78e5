"""What is to be reproduced: a bundle, or only a record or lock file."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.lock.lockfile import LockFile
from buildkit.support.bundle import Bundle, open_bundle
from buildkit.support.contents import SourceFacts, TorchFacts
from buildkit.support.inference import is_stock, manifest_of
from buildkit.support.records import is_json, load_record_or_lock, lock_of


@dataclass(frozen=True)
class Ticket:
    file: Path
    lock: LockFile | None
    bundle: Bundle | None = None

    @property
    def manifest(self) -> dict[str, Any]:
        return manifest_of(self.bundle) if self.bundle else self.lock.manifest if self.lock else {}

    @property
    def name(self) -> str:
        """The site's name, made safe for use as a file name."""
        attempt = self.bundle.contents.attempt if self.bundle else None
        name = self.lock.site_name if self.lock else attempt.site if attempt else ""
        return re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:60] or "by-hand"

    @property
    def source(self) -> SourceFacts | None:
        """The user's checkout, if the bundle holds its changes."""
        return self.bundle.contents.source if self.bundle and not self.stock_version else None

    @property
    def torch(self) -> TorchFacts | None:
        return self.bundle.contents.torch if self.bundle else None

    @property
    def is_by_hand(self) -> bool:
        return self.bundle is not None and not self.lock and not self.bundle.contents.attempt

    @property
    def stock_version(self) -> str | None:
        """The version of torch, if the user installed it from an index and did not compile it."""
        if not (self.bundle and self.torch and is_stock(self.bundle)):
            return None
        version = self.torch.packages.get("torch") or self.torch.version or ""
        return version if re.fullmatch(r"\d[\w.+]*", version) else None


@contextlib.contextmanager
def open_ticket(file: Path) -> Iterator[Ticket]:
    """`file` may also be a build's folder."""
    file = file / "record.json" if file.is_dir() else file
    if is_json(file):
        yield Ticket(file, lock_of(load_record_or_lock(file)))
    else:
        with open_bundle(file) as bundle:
            yield Ticket(file, bundle.lock, bundle)
