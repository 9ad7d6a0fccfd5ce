"""A line on the terminal while compiling takes long."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SILENT_SECONDS = 2.0


class Progress:
    stage = "tracing"


def _show(name: str, progress: Progress, is_done: threading.Event) -> None:
    if is_done.wait(_SILENT_SECONDS):
        return
    from tqdm import tqdm

    with tqdm(bar_format="{desc}", leave=False) as line:
        seconds = _SILENT_SECONDS
        while not is_done.is_set():
            line.set_description_str(f"jit: {progress.stage} {name}, {seconds:.0f} s")
            is_done.wait(1)
            seconds += 1


@contextmanager
def showing_progress(name: str) -> Iterator[Progress]:
    progress, is_done = Progress(), threading.Event()
    thread = threading.Thread(target=_show, args=(name, progress, is_done), daemon=True)
    if sys.stderr is not None and sys.stderr.isatty():
        thread.start()
    try:
        yield progress
    finally:
        is_done.set()
        if thread.ident is not None:
            thread.join()
