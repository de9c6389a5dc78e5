"""Trying a network operation again after a temporary failure."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

#: Seconds to wait before the second and the third attempt.
PAUSES = (1, 4)


def with_retries(
    action: Callable[[], T],
    is_temporary: Callable[[BaseException], bool],
    before_retry: Callable[[], None] = lambda: None,
) -> T:
    """Raises the action's own error when it is not temporary, or when no attempt is left."""
    import tenacity  # Most commands never need it, so they should not wait for it to load.

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_temporary),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, PAUSES)),
        stop=tenacity.stop_after_attempt(len(PAUSES) + 1),
        before=lambda state: before_retry() if state.attempt_number > 1 else None,
        reraise=True,
    )(action)
