"""Says which extra an error is about."""

import contextlib
from collections.abc import Iterator

from buildkit.errors import BuildkitError


@contextlib.contextmanager
def about_extra(name: str) -> Iterator[None]:
    try:
        yield
    except BuildkitError as error:
        error.message = f"extras.{name}: {error.message}"
        error.args = (error.message,)
        raise
