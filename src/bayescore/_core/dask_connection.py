"""Join a Dask cluster or start one, and see that it can run this library."""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from bayescore._core.extras import import_extra
from bayescore._core.validation import check_count

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 60
_CHECKED: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()

_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado")
_LOCAL_SETTINGS = {
    "logging": dict.fromkeys(_LOGGERS, "critical"),
    "distributed.nanny.pre-spawn-environ.DASK_LOGGING__DISTRIBUTED": "critical",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask gives up for good on a worker that takes 15 s to restart, as on a busy machine.
    "distributed.deploy.lost-worker-timeout": "1 day",
    # Nobody watches these, and they take a tenth of a core.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.memory.monitor-interval": "500ms",
    # Dask's own threshold has the system clear every block's temporary arrays afresh.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**27,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


def _edition_reader() -> Callable[[], str | None]:
    # A nested function is pickled whole, so it runs where this library is missing.
    def edition() -> str | None:
        import hashlib
        from importlib.util import find_spec
        from pathlib import Path

        if (spec := find_spec("bayescore")) is None or spec.origin is None:
            return None
        digest = hashlib.sha256()
        for path in sorted(Path(spec.origin).parent.rglob("*.py")):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
        return digest.hexdigest()

    return edition


_own_edition = cache(_edition_reader())


def check_client(client: Any) -> None:
    """Refuse what is not a working client, and a cluster without this very bayescore."""
    if not isinstance(client, import_extra("distributed", "dask").Client):
        raise TypeError(f"client must be a dask.distributed.Client; got {client!r}.")
    if client.asynchronous:
        raise ValueError("client is asynchronous. Make one with asynchronous=False.")
    if client.status != "running":
        raise ConnectionError(f"The Dask client is {client.status}. Connect a new one.")
    check_workers(client, client.nthreads())


def check_workers(client: Any, addresses: Iterable[str]) -> None:
    """Each worker is asked once, when it is first seen, and the scheduler with the first of all."""
    editions = {}
    if new := sorted(set(addresses) - _CHECKED.get(client, set())):
        found = client.run(_edition_reader(), workers=new, on_error="ignore")
        editions = {f"worker at {address}": edition for address, edition in found.items()}
    if client not in _CHECKED:
        editions["scheduler"] = client.run_on_scheduler(_edition_reader())
    for place, edition in editions.items():
        if edition != _own_edition():
            raise ImportError(
                f"The Dask {place} has {'another version of' if edition else 'no'} bayescore. "
                "Install the same one as here, and restart it."
            )
    _CHECKED.setdefault(client, set()).update(new)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back Dask's logs, and undo what starting workers does to our environment."""
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    levels, environment = [logger.level for logger in loggers], dict(os.environ)
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        for name in import_extra("dask", "dask").config.get("distributed.nanny.pre-spawn-environ"):
            os.environ.pop(name, None)
        os.environ.update(environment)


def _start(distributed: Any, n_workers: int, stack: ExitStack) -> Any:
    folder = tempfile.TemporaryDirectory(prefix="bayescore-", ignore_cleanup_errors=True)
    settings = _LOCAL_SETTINGS | {"temporary-directory": stack.enter_context(folder)}
    stack.enter_context(import_extra("dask", "dask").config.set(settings))
    cluster = distributed.LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        # Even with no dashboard, a scheduler opens a web server, by default on a fixed port.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
    stack.enter_context(cluster)
    return stack.enter_context(distributed.Client(cluster, set_as_default=False))


def _join(distributed: Any, address: str, stack: ExitStack) -> Any:
    mismatch = distributed.versions.VersionMismatchWarning
    try:
        if not address.strip():  # Dask would start a cluster of its own
            raise ValueError("it is empty")
        with warnings.catch_warnings(action="ignore", category=mismatch):
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(
            f"{address!r} is no address of a Dask scheduler ({error}). Write tcp://HOST:PORT."
        ) from None
    except OSError:
        raise ConnectionError(
            f"No Dask scheduler answers at {address}. Check the address, and that it is running."
        ) from None
    stack.enter_context(client)
    try:
        client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
    except TimeoutError:
        raise ConnectionError(
            f"The Dask scheduler at {address} has had no workers for {_FIRST_WORKER_SECONDS} s. "
            f"Start one with: dask worker {address}"
        ) from None
    check_client(client)
    return client


@contextmanager
def open_client(address: str | None, n_workers: int | None) -> Iterator[Any]:
    """A client of a running scheduler, or of worker processes that end with this one."""
    if address is not None and n_workers is not None:
        raise ValueError("Give either a scheduler's address or a number of workers, not both.")
    if address is None:
        n_workers = check_count("The number of workers", n_workers)
    distributed = import_extra("distributed", "dask")
    with _quiet(), ExitStack() as stack:
        if n_workers is None:
            yield _join(distributed, str(address), stack)
        else:
            yield _start(distributed, n_workers, stack)
