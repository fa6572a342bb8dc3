"""Execution of independent tasks: sequentially, on joblib workers or on `task_executor`."""

import atexit
import gc
import logging
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextvars import ContextVar
from functools import partial
from typing import Any

import joblib
from rich import get_console
from rich.progress import track
from threadpoolctl import threadpool_limits

from omicweave.core.errors import UserError

type Executor = Callable[[Sequence[Callable[[], Any]]], Iterator[Any]]

MAX_ATTEMPTS = 3

logger = logging.getLogger(__name__)
_inside_task: ContextVar[bool] = ContextVar("inside_task", default=False)
task_executor: ContextVar[Executor | None] = ContextVar("task_executor", default=None)
"""If set, the executor that replaces joblib."""


def run_tasks[Result](
    function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], description: str
) -> list[Result]:
    """Call `function(*task)` for each task, with a progress bar.

    Each task is limited to one thread, so its result does not depend on the worker count. Nested
    calls run sequentially.

    Parameters
    ----------
    function : callable
        The function to call.
    tasks : iterable of tuple
        The positional arguments of each call. Put the longest tasks first.
    description : str
        The label of the progress bar.

    Returns
    -------
    results : list
        The return values, in task order.

    Raises
    ------
    UserError
        If worker processes die in each of `MAX_ATTEMPTS` attempts.
    """
    if _inside_task.get():
        return [function(*task) for task in tasks]
    tasks = list(tasks)
    console = get_console()
    results = _iter_results(function, tasks)
    disable = not console.is_terminal
    return list(track(results, description, len(tasks), console=console, disable=disable))


def configure_garbage_collector() -> None:
    """Reduce garbage collection during imports and at exit. Only for omicweave's own processes."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _iter_results[Result](
    function: Callable[..., Result], tasks: list[tuple[Any, ...]]
) -> Iterator[Result]:
    """Yield the results in order, resubmitting the unfinished tasks if a worker dies."""
    if len(tasks) == 1:
        yield _run_single_threaded(function, tasks[0])
        return
    if execute := task_executor.get():
        yield from execute([partial(_run_single_threaded, function, task) for task in tasks])
        return
    # loky replaces a worker between tasks once its memory has grown by 300 MB, which importing
    # torch can cause. No task is lost, unlike when a worker dies.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning, r"joblib\.")
    completed_count = 0
    for _ in range(MAX_ATTEMPTS):
        calls = [
            joblib.delayed(_run_single_threaded)(function, task) for task in tasks[completed_count:]
        ]
        try:
            for result in joblib.Parallel(return_as="generator", batch_size=1)(calls):
                completed_count += 1
                yield result
            return
        except BrokenProcessPool:
            logger.warning("A worker process died; resubmitting the unfinished tasks.")
    raise UserError(
        f"Worker processes died {MAX_ATTEMPTS} times, most likely for lack of memory. "
        "Reduce the worker count: --params compute.workers=1"
    )


def _run_single_threaded[Result](function: Callable[..., Result], task: tuple[Any, ...]) -> Result:
    torch = sys.modules.get("torch")  # PyTorch has a separate thread pool
    torch_threads = torch.get_num_threads() if torch else 0
    token = _inside_task.set(True)
    try:
        if torch:
            torch.set_num_threads(1)
        with threadpool_limits(1):
            return function(*task)
    finally:
        _inside_task.reset(token)
        if torch:
            torch.set_num_threads(torch_threads)
