"""A list of a folder's files, which marks it as complete and detects a partial purge."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from buildkit.files import list_files
from buildkit.formats import Stored


class Inventory(Stored):
    FORMAT = "buildkit-inventory"

    #: What the files were made from.
    key: str
    #: Path to size.
    files: dict[str, int]

    @classmethod
    def take(cls, root: Path, key: str = "", names: Iterable[str] | None = None) -> Inventory:
        listed = list_files(root) if names is None else names
        sizes = {n: (root / n).lstat().st_size for n in listed if "__pycache__/" not in n}
        return cls(key=key, files=sizes)

    def first_damaged(self, root: Path, suffix: str = "") -> str | None:
        """The first file, of those that end with `suffix`, that is gone or has another size."""
        for name, size in self.files.items():
            try:
                if name.endswith(suffix) and os.lstat(f"{root}/{name}").st_size != size:
                    return name
            except OSError:
                return name
        return None


def is_complete(mark: Path, root: Path, key: str = "") -> bool:
    inventory = Inventory.load_if_intact(mark)
    return inventory is not None and inventory.key == key and not inventory.first_damaged(root)
