"""Shards as tasks on a `dask.distributed` cluster, which does all the scheduling and retrying."""

import contextlib
import logging
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from bregma._support.extras import require
from bregma._support.options import Spelling, spelled_by, spelling
from bregma._support.threads import get_threads, set_threads

from .errors import naming, without_secrets
from .layout import Shard
from .resume import encode
from .streaming import Compute, results

_CONNECT_SECONDS = 10
_log = logging.getLogger("bregma")


def distribute(
    scheduler: Any, shards: Mapping[str, Shard], compute: Compute
) -> Generator[tuple[str, bytes], None, None]:
    """Each shard's name and encoded results, as they finish. `scheduler` may be a `Client`."""
    distributed = require("distributed", "dask")
    with contextlib.ExitStack() as stack:
        stack.callback(set_threads, get_threads())  # the workers may be threads of this process
        client = scheduler
        if isinstance(scheduler, str):
            # Dask logs a traceback for each failed attempt, where the error below says all.
            for logger in map(logging.getLogger, ("distributed", "distributed.client")):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
            client = stack.enter_context(_connect(distributed, scheduler))
        address = client.scheduler.address
        try:
            yield from _submitted(distributed, client, shards, compute)
        except (distributed.CancelledError, distributed.comm.CommClosedError) as error:
            raise ConnectionError(
                f"lost the scheduler {address}: start it again, and run the same command to go on"
            ) from error


def _connect(distributed: Any, address: str) -> Any:
    try:
        with naming(without_secrets(address), address):
            return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"cannot reach the scheduler {error.filename} ({error.strerror})"
        ) from None


def _submitted(
    distributed: Any, client: Any, shards: Mapping[str, Shard], compute: Compute
) -> Iterator[tuple[str, bytes]]:
    if not client.nthreads():
        _log.info("Waiting for a worker to join the cluster")
    names = {
        client.submit(_score, shard, compute, spelling.get(), pure=False): name
        for name, shard in shards.items()
    }
    try:
        for future in distributed.as_completed(list(names), loop=client.loop):
            try:
                encoded = future.result()
            except distributed.KilledWorker as error:
                raise ConnectionError(
                    f"{shards[names[future]].name}: the cluster could not finish it ({error})"
                ) from error
            yield names.pop(future), encoded
            future.release()
    finally:
        if client.status == "running":
            client.cancel(list(names))


def _score(shard: Shard, compute: Compute, spell: Spelling) -> bytes:
    # A worker runs one task on each of its threads, so a task must keep to that one.
    set_threads(1)
    with spelled_by(spell):
        return b"".join(encode(results(shard, compute, overlap=False)))
