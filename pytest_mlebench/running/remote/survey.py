"""What a machine can give attempts. With no shared disk, each of a launcher's is asked."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_mlebench.attempts.hardware.gpus import survey_gpus
from pytest_mlebench.attempts.hardware.host import Host, this_host
from pytest_mlebench.records.addresses import is_url, open_store
from pytest_mlebench.records.environment import Gpu
from pytest_mlebench.records.store import StoreError
from pytest_mlebench.runtimes.registry import choose_runtime
from pytest_mlebench.support.errors import MleBenchError


class Machine(NamedTuple):
    runtime: str
    host: Host
    gpus: tuple[Gpu, ...]


def survey_machine(
    runtime: str, *, needs_image: bool, with_gpus: bool, store: str, variables: Mapping[str, str]
) -> Machine:
    """Raises MleBenchError if this machine could run no attempt. `auto` picks one that isolates.

    `store` is the address of the run's, and `variables` say how to reach it.
    """
    os.environ.update(variables)  # An attempt on this machine will get the same.
    _check_reach(store)
    chosen = choose_runtime(
        runtime, needs_image=needs_image, may_run_unisolated=False, on_cluster=True
    )
    gpus: tuple[Gpu, ...] = ()
    if with_gpus:
        gpus = tuple(survey_gpus().handles)
        if not gpus:
            raise MleBenchError("no NVIDIA driver shows a GPU there.")
    return Machine(chosen.name, this_host(), gpus)


def _check_reach(store: str) -> None:
    """An attempt would take a store that it cannot reach to be away, and hold its GPU meanwhile."""
    if is_url(store):
        try:
            open_store(store).read("run.json")
        except StoreError as error:
            raise MleBenchError(
                f"it {error} Every machine must reach the bucket, at the address that pytest uses."
            ) from None
    elif not Path(store).is_dir():
        raise MleBenchError(
            f"it cannot see {store}. Keep the run in a bucket, as with --mle-run-dir=s3://..."
        )
