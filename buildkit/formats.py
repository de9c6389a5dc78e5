"""Versioned JSON documents: everything that the tool stores and reads back."""

import json
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict

from buildkit.errors import InputError
from buildkit.files import write_atomically
from buildkit.migrations import Json, upgrade

StoredT = TypeVar("StoredT", bound="Stored")


class DamagedFileError(InputError):
    """A stored document is missing, cut short or not what its name says."""


class Frozen(BaseModel):
    """Part of a stored document. Keys that a later release added are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Stored(Frozen):
    """A JSON file. Raise VERSION only when older releases would misread the file."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int] = 1

    def to_document(self) -> Json:
        return {"format": self.FORMAT, "version": self.VERSION} | self.model_dump(mode="json")

    @classmethod
    def from_document(cls: type[StoredT], document: Json) -> StoredT:
        return cls.model_validate(upgrade(document))

    def save(self, path: Path, *, private: bool = False) -> None:
        write_atomically(path, json.dumps(self.to_document(), indent=1) + "\n", private=private)

    @classmethod
    def load(cls: type[StoredT], path: Path) -> StoredT:
        try:
            data = json.loads(path.read_bytes())
            if data["format"] != cls.FORMAT:
                raise ValueError(f"it is a {data['format']}")
            if data["version"] > cls.VERSION:
                raise InputError(
                    f"{path} is version {data['version']} of its format, and this buildkit reads "
                    f"version {cls.VERSION}.",
                    fix="Upgrade buildkit.",
                )
            return cls.from_document(data)
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
            reason = str(error).splitlines()[0]
            raise DamagedFileError(f"{path} is not a readable {cls.FORMAT}: {reason}") from error

    @classmethod
    def load_if_intact(cls: type[StoredT], path: Path) -> StoredT | None:
        try:
            return cls.load(path)
        except DamagedFileError:
            return None
