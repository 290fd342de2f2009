"""Options for commands that can run on a Dask cluster."""

import logging
import os
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click

from colsel._base.errors import InputError, import_extra
from colsel.cli._options import Source, notes, option_group

if TYPE_CHECKING:
    from colsel.io import Matrix

WORKER_ALLOCATOR = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**24,
}
"""Under Dask's own setting, glibc maps each tile anew, which makes a pass three times slower."""


@dataclass(frozen=True)
class Cluster:
    """Where the work runs: in this process, on local `workers`, or at a `scheduler`."""

    scheduler: str | None = None
    workers: int | None = None

    def matrix(self, source: Source) -> "Matrix":
        """The input: in memory if it fits with room to spare, and otherwise on a cluster."""
        if not (self.scheduler or self.workers or _needs_cluster(source)):
            return source.matrix()
        from colsel.io.partitioned import read_partitioned

        if unused := sorted(set(source.keywords()) - {"columns", "drop", "variable"}):
            raise InputError(f"--{unused[0].replace('_', '-')} does not apply on a cluster")
        self._connect()
        matrix = read_partitioned(source.file, source.reading())
        notes().extend(matrix.notes)
        return matrix

    def _connect(self) -> None:
        if self.scheduler and self.workers:
            raise InputError("give --scheduler or --workers, not both")
        distributed = import_extra("distributed", "dask")
        context = click.get_current_context()
        address = self.scheduler or context.with_resource(self._start(distributed))
        try:
            client = context.with_resource(distributed.Client(address))
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {address}: {error}") from error
        notes().append(f"ran on a Dask cluster of {len(client.nthreads())} workers")

    def _start(self, distributed: ModuleType) -> Any:
        import dask

        with dask.config.set(WORKER_ALLOCATOR):
            return distributed.LocalCluster(
                n_workers=self.workers or os.cpu_count(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=logging.CRITICAL,
            )


def _needs_cluster(source: Source) -> bool:
    from colsel._base.memory import memory_limit
    from colsel.io.files import file_format, uncompressed

    ending = file_format(source.file)
    if ending != ".parquet" or source.file != uncompressed(source.file):
        return ending == ".zarr"
    from colsel.io.partitioned import parquet_entries

    return source.file.is_dir() or 8 * parquet_entries(source.file) > memory_limit() / 8


cluster_options = option_group(
    "cluster",
    Cluster,
    click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."),
    click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Run on N local Dask workers. Zarr and large Parquet data get one for each core.",
    ),
)
