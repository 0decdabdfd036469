"""Ctrl-C during a long native call.

Python handles a signal only on its main thread, between bytecodes. So that thread waits while another works.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from . import _native

T = TypeVar("T")

# Windows interrupts no wait, so each is this short.
_WAIT_SECONDS = 0.1


def interruptibly(work: Callable[[], T]) -> T:
    """The result of `work`. If a signal handler raises meanwhile, the work is abandoned."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    outcome: Future[T] = Future()

    def run() -> None:
        _native.be_interruptible()
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="kernwright", daemon=True).start()
    except RuntimeError:
        # There is no room for a thread, or the interpreter is shutting down.
        return work()
    try:
        while not wait([outcome], _WAIT_SECONDS).done:
            pass
    except BaseException:
        _native.interrupt()
        raise
    return outcome.result()
