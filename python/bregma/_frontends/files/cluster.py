"""Shards as tasks on a `dask.distributed` cluster, which does all the scheduling and retrying."""

import contextlib
import logging
from collections.abc import Generator, Mapping
from typing import Any

from bregma._support.extras import require
from bregma._support.threads import get_threads, set_threads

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
            connection = distributed.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
            client = stack.enter_context(connection)
        if not client.nthreads():
            _log.info("Waiting for a worker to join the cluster")
        names = {
            client.submit(_score, shard, compute, pure=False): name
            for name, shard in shards.items()
        }
        stack.callback(lambda: client.cancel(list(names)))
        for future in distributed.as_completed(list(names), loop=client.loop):
            try:
                encoded = future.result()
            except (distributed.KilledWorker, distributed.CancelledError) as error:
                raise ConnectionError(
                    f"{shards[names[future]].name}: the cluster could not finish it ({error})"
                ) from error
            yield names.pop(future), encoded
            future.release()


def _score(shard: Shard, compute: Compute) -> bytes:
    # A worker runs one task on each of its threads, so a task must keep to that one.
    set_threads(1)
    return b"".join(encode(results(shard, compute, overlap=False)))
