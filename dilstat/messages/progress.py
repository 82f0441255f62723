"""The progress bar of long-running calls."""

import threading
from functools import cache
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

_DELAY_SECONDS = 1


@cache
def _get_bar_class() -> type[tqdm[NoReturn]]:
    """Return a tqdm subclass with a thread lock: tqdm's own semaphore leaks when R exits."""
    from tqdm import tqdm

    class ProgressBar(tqdm):  # type: ignore[type-arg]
        pass

    ProgressBar.set_lock(threading.RLock())
    return ProgressBar


def create_progress_bar(title: str, table_count: int, progress: bool | None) -> tqdm[NoReturn]:
    """Return a bar: shown if `progress` is True, hidden if False, and delayed if None."""
    return _get_bar_class()(
        total=table_count,
        desc=title,
        unit=" tables",
        disable=progress is not None and not progress,
        delay=0 if progress else _DELAY_SECONDS,
        leave=bool(progress),
    )
