"""Settle a run's hardware: which GPUs it uses, and what share of the host each attempt gets."""

import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pytest_mlebench.attempts.hardware import shares
from pytest_mlebench.attempts.hardware.gpus import (
    check_cuda,
    check_shareable,
    gpu_pool,
    lacks_driver,
    survey_gpus,
)
from pytest_mlebench.attempts.hardware.host import Host, this_host
from pytest_mlebench.attempts.hardware.leases import look_for_room, why_no_room
from pytest_mlebench.records.addresses import is_url
from pytest_mlebench.records.environment import Gpu
from pytest_mlebench.records.run import Conditions
from pytest_mlebench.records.store import Store
from pytest_mlebench.running.config import RunConfig
from pytest_mlebench.running.remote.survey import Machine, survey_machine
from pytest_mlebench.running.remote.variables import store_variables
from pytest_mlebench.running.startup.preflight import needs_image
from pytest_mlebench.runtimes.protocol import Runtime
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.text import Say, counted
from pytest_mlebench.support.units import format_size

_SECOND_LOOK_SEC = 1


class Hardware(NamedTuple):
    conditions: Conditions  # with the shares, and the number of GPUs for each attempt
    gpus: tuple[Gpu, ...] = ()  # the pool to lease from
    attempts_that_fit: int | None = None  # by CPUs and memory; None for any number
    gpu_fraction: float = 0  # with no shared disk, how many GPUs a cluster sets aside for each


def settle_hardware(
    config: RunConfig, runtime: Runtime, say: Say, *, workers: int, is_new: bool
) -> Hardware:
    """Raise MleBenchError if this host will not do. A resumed run keeps the shares that it had."""
    if config.launcher.is_remote:
        conditions = _on_a_cluster(config)
        if is_new and conditions.gpus_per_attempt:
            conditions = _with_least_shares(config, conditions, _node_offers(config, conditions))
        return Hardware(conditions)
    gpus = _pool(config, say)
    per_attempt = config.gpus_per_attempt or min(1, len(gpus))
    conditions = replace(config.conditions, gpus_per_attempt=per_attempt)
    _check_gpu_count(conditions, len(gpus))
    if conditions.gpu_memory_bytes:
        _check_gpu_share(gpus, conditions.gpu_memory_bytes)
    _check_for_strangers(gpus, conditions, say)
    check_cuda(gpus, needs_devices=runtime.isolates)
    host = this_host()
    if is_new:
        conditions = _with_even_shares(config, conditions, host, _places(gpus, conditions, workers))
    _check_host_share(config, conditions, host, say)
    return Hardware(conditions, gpus, _attempts_that_fit(config, conditions, host))


def settle_elsewhere(config: RunConfig, store: Store, say: Say, *, is_new: bool) -> Hardware:
    """Ask the launcher's machines what they have. The smallest decides the shares and the runtime.

    Raises MleBenchError if none will do.
    """
    conditions = _on_a_cluster(config)
    if is_new and not conditions.gpus_per_attempt and config.gpus != "none":
        _check_cpus_will_do(config)
    machines = _survey(config, store, conditions, say)
    runtimes = sorted({machine.runtime for machine in machines})
    if len(runtimes) > 1:
        raise MleBenchError(
            f"the machines would use {' and '.join(runtimes)}. Choose one with --mle-runtime."
        )
    conditions = replace(conditions, runtime=runtimes[0])
    _check_gpu_count(conditions, max(len(machine.gpus) for machine in machines))
    machines = [one for one in machines if len(one.gpus) >= conditions.gpus_per_attempt]
    gpu_fraction: float = conditions.gpus_per_attempt
    if conditions.gpu_memory_bytes:
        gpus = [gpu for machine in machines for gpu in machine.gpus]
        smallest = min(gpus, key=lambda gpu: gpu.memory_bytes or 0)
        _check_share_fits([smallest], conditions.gpu_memory_bytes)
        # Rounded down to the four decimals that Ray counts in, so that all shares fit.
        gpu_fraction = (
            10_000 // shares.count_leases([smallest], 1, conditions.gpu_memory_bytes) / 10_000
        )
    if is_new:
        offers = [_with_shares_of(machine, config, conditions) for machine in machines]
        conditions = _with_least_shares(config, conditions, offers)
    _check_one_can_serve(machines, conditions)
    return Hardware(conditions, gpu_fraction=gpu_fraction)


def _survey(config: RunConfig, store: Store, conditions: Conditions, say: Say) -> list[Machine]:
    with_gpus = conditions.gpus_per_attempt > 0
    if not is_url(store.address):
        Path(store.address).mkdir(parents=True, exist_ok=True)
    survey = partial(
        survey_machine,
        conditions.runtime,
        needs_image=needs_image(config.agent, config.image),
        with_gpus=with_gpus,
        store=store.address,
        variables=store_variables(store.address),
    )
    say("asking the launcher's machines what they have")
    machines = config.launcher.machines(survey, with_gpus=with_gpus)
    for notice in config.launcher.notices:
        say(f"notice: {notice}")
    return machines


def _with_shares_of(machine: Machine, config: RunConfig, conditions: Conditions) -> Conditions:
    """A machine with no GPU serves one attempt, or as many as `--mle-cpus` lets it."""
    places = int(machine.host.cpus // (conditions.cpus or machine.host.cpus))
    if conditions.gpus_per_attempt:
        per_attempt, share_bytes = conditions.gpus_per_attempt, conditions.gpu_memory_bytes
        places = shares.count_leases(machine.gpus, per_attempt, share_bytes)
    return _with_even_shares(config, conditions, machine.host, max(1, places))


def _node_offers(config: RunConfig, conditions: Conditions) -> list[Conditions]:
    per_attempt = conditions.gpus_per_attempt
    return [
        _with_even_shares(config, conditions, node.host, node.gpus // per_attempt)
        for node in config.launcher.gpu_nodes()
        if node.gpus >= per_attempt
    ]


def _with_least_shares(
    config: RunConfig, conditions: Conditions, offers: Sequence[Conditions]
) -> Conditions:
    """Every attempt gets the same, whichever machine it lands on."""
    if offers and "cpus" not in config.given:
        conditions = replace(conditions, cpus=min(offer.cpus or 0 for offer in offers))
    if offers and "memory" not in config.given:
        least_bytes = min(offer.memory_bytes or 0 for offer in offers)
        conditions = replace(conditions, memory_bytes=least_bytes)
    return conditions


def _check_cpus_will_do(config: RunConfig) -> None:
    """A cluster that starts its GPU nodes on demand looks just like one that has none."""
    if _is_on_the_75(config):
        raise MleBenchError(
            "the launcher shows no machine with a GPU, so every attempt would run on CPUs. If it "
            "starts such machines on demand, pass --mle-gpus-per-attempt=1. To run on CPUs, pass "
            "--mle-gpus=none."
        )


def _check_one_can_serve(machines: Sequence[Machine], conditions: Conditions) -> None:
    """A job that no machine can take would wait for ever."""
    cpus, memory_bytes = conditions.cpus or 0, conditions.memory_bytes or 0
    hosts = [machine.host for machine in machines]
    if not any(cpus <= host.cpus and memory_bytes <= host.memory_bytes for host in hosts):
        raise MleBenchError(
            f"an attempt needs {cpus:g} CPUs and {format_size(memory_bytes)} of memory, and the "
            f"largest machine offers {max(hosts).cpus} and {format_size(max(hosts).memory_bytes)}. "
            "Lower --mle-cpus or --mle-memory."
        )


def _on_a_cluster(config: RunConfig) -> Conditions:
    """Say how many GPUs a job asks for. It finds those that it was given by itself."""
    per_attempt = 0
    if config.gpus != "none":
        per_attempt = config.gpus_per_attempt or int(config.launcher.has_gpus())
    conditions = replace(config.conditions, gpus_per_attempt=per_attempt)
    _check_gpu_count(conditions, per_attempt)
    return conditions


def _is_on_the_75(config: RunConfig) -> bool:
    return any("split75" in competition.splits for competition in config.competitions)


def _pool(config: RunConfig, say: Say) -> tuple[Gpu, ...]:
    pool = gpu_pool(config.gpus, os.environ)
    if not pool:
        if config.gpus != "none" and _is_on_the_75(config) and lacks_driver():
            raise MleBenchError(
                "this host seems to have an NVIDIA GPU, but no driver is loaded for it, so every "
                "attempt would run on CPUs. Mend it until nvidia-smi works, or pass "
                "--mle-gpus=none to run on CPUs."
            )
        return ()
    for name, trouble in survey_gpus().troubles.items():
        say(f"notice: GPU {name} fails, and is left out: {trouble}")
    if pool[0].uuid is None:
        say("notice: no NVIDIA driver shows a GPU, so the list is taken as given.")
    return pool


def _check_gpu_count(conditions: Conditions, available: int) -> None:
    per_attempt = conditions.gpus_per_attempt
    if per_attempt > available:
        raise MleBenchError(
            f"--mle-gpus-per-attempt={per_attempt}, but this run has "
            f"{counted(available, 'GPU')}. `pytest-mlebench doctor` shows the host's."
        )
    if conditions.gpu_memory_bytes and per_attempt != 1:
        raise MleBenchError(
            f"--mle-gpu-memory is a share of one GPU, but each attempt has {per_attempt}. "
            "Leave it out, or see --mle-gpus and --mle-gpus-per-attempt."
        )


def _check_gpu_share(gpus: Sequence[Gpu], share_bytes: int) -> None:
    check_shareable(gpus)
    _check_share_fits(gpus, share_bytes)


def _check_share_fits(gpus: Sequence[Gpu], share_bytes: int) -> None:
    largest_bytes = max(gpu.memory_bytes or 0 for gpu in gpus)
    if share_bytes > largest_bytes:
        raise MleBenchError(
            f"--mle-gpu-memory is {format_size(share_bytes)}, but the largest GPU has "
            f"{format_size(largest_bytes)}. Ask for less, or leave it out for a whole GPU."
        )


def _check_for_strangers(gpus: Sequence[Gpu], conditions: Conditions, say: Say) -> None:
    """A GPU that another run has leased will do, since the attempts can wait for it."""
    if not gpus:
        return
    rooms = look_for_room(gpus, conditions.gpu_memory_bytes)
    if any(room.strangers for room in rooms):
        time.sleep(_SECOND_LOOK_SEC)  # An attempt that has just ended may still be listed.
        rooms = look_for_room(gpus, conditions.gpu_memory_bytes)
    if sum(room.at_best for room in rooms) < conditions.gpus_per_attempt:
        raise MleBenchError(
            f"too little GPU memory is free: {why_no_room(rooms)}. End that work, list other GPUs "
            "in --mle-gpus, or ask for a share that fits with --mle-gpu-memory."
        )
    for room in rooms:
        if room.strangers:
            say(f"notice: {room.strangers}, so it has room for {counted(room.at_best, 'attempt')}.")


def _places(gpus: Sequence[Gpu], conditions: Conditions, workers: int) -> int:
    """Count the attempts among which the host is divided.

    All of the host's GPUs count, since another run may use those that this one leaves.
    """
    if not gpus:
        return workers
    all_gpus = list(survey_gpus().handles) or gpus
    return shares.count_leases(all_gpus, conditions.gpus_per_attempt, conditions.gpu_memory_bytes)


def _with_even_shares(
    config: RunConfig, conditions: Conditions, host: Host, places: int
) -> Conditions:
    """Where one limit lets fewer attempts start, those that do share all of the other."""
    if "memory" not in config.given:
        places = min(places, _attempts_that_fit(config, conditions, host) or places)
        floor_bytes = shares.FLOOR_BYTES
        if _is_on_the_75(config):
            floor_bytes = shares.MLE_BENCH_FLOOR_BYTES
        conditions = replace(conditions, memory_bytes=shares.even_memory(host, places, floor_bytes))
    if "cpus" not in config.given:
        places = min(places, _attempts_that_fit(config, conditions, host) or places)
        conditions = replace(conditions, cpus=float(shares.even_cpus(host, places)))
    return conditions


def _attempts_that_fit(config: RunConfig, conditions: Conditions, host: Host) -> int | None:
    if "memory" not in config.given:  # Only what the user asks for may reach into the reserve.
        host = host._replace(memory_bytes=shares.without_reserve(host).memory_bytes)
    return shares.attempts_that_fit(host, conditions)


def _check_host_share(config: RunConfig, conditions: Conditions, host: Host, say: Say) -> None:
    cpus, memory_bytes = conditions.cpus or 0, conditions.memory_bytes or 0
    if cpus > host.cpus:
        asked = f"this run began with {cpus:g} CPUs for each attempt"
        if "cpus" in config.given:
            asked = f"--mle-cpus={cpus:g}"
        raise MleBenchError(f"{asked}, but this host lets the run use {host.cpus}.")
    if memory_bytes > host.memory_bytes:
        say(
            f"notice: an attempt may take {format_size(memory_bytes)} of memory, but this host has "
            f"{format_size(host.memory_bytes)}. If it runs out, that is a fault."
        )
    elif 0 < memory_bytes < shares.MLE_BENCH_FLOOR_BYTES and _is_on_the_75(config):
        say(
            f"notice: an attempt has {format_size(memory_bytes)} of memory. Many of MLE-bench's "
            f"competitions need {format_size(shares.MLE_BENCH_FLOOR_BYTES)} or more."
        )
