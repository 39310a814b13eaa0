"""How much of their GPUs a run's attempts used, and what share would suffice."""

import math
from collections.abc import Sequence

from pytest_mlebench.records.result import AttemptResult, Resources
from pytest_mlebench.results.model import Attempt
from pytest_mlebench.support.units import format_size

_GIB = 1 << 30


def gpu_use_in_words(attempts: Sequence[Attempt]) -> str | None:
    """None if no graded attempt had a whole GPU that could be measured."""
    measured: list[AttemptResult] = []
    busy_sec = 0.0
    for attempt in attempts:
        result = attempt.result
        if result and not result.fault and result.resources.mean_gpu_percent is not None:
            measured.append(result)
            busy_sec += result.elapsed_sec * result.resources.mean_gpu_percent / 100
    leased_sec = sum(result.elapsed_sec for result in measured)
    if not leased_sec:
        return None
    words = f"The GPUs were busy {busy_sec / leased_sec:.0%} of the time."
    largest = max((result.resources for result in measured), key=_peak_bytes)
    if _peak_bytes(largest) and len(largest.gpu_models) == 1:
        words += f" {_share_that_suffices(largest)}"
    return words


def overstep_in_words(resources: Resources, share_bytes: int) -> str:
    """Say that a process was killed at its share and what to try, in words that follow "had"."""
    # The peak is sampled, but the kill shows that it was at least the share.
    reached_bytes = max(_peak_bytes(resources), share_bytes)
    gibibytes, fit = _share_for(reached_bytes, resources.gpu_size_bytes)
    remedy = f"try --mle-gpu-memory={gibibytes}G, with {fit} on a GPU"
    if fit < 2:
        remedy = "leave out --mle-gpu-memory to give it a whole GPU"
    return (
        f"a process killed for exceeding its {format_size(share_bytes)} of the GPU. It had reached "
        f"{format_size(reached_bytes)}, so have it use less, or {remedy}"
    )


def _peak_bytes(resources: Resources) -> int:
    return resources.peak_gpu_memory_bytes or 0


def _share_for(peak_bytes: int, gpu_size_bytes: int | None) -> tuple[int, int]:
    """Return the GiB that hold this peak, and how many such shares fit on the GPU."""
    # Samples can miss a peak, and frameworks are told a gigabyte less than the share.
    gibibytes = math.ceil(1.1 * peak_bytes / _GIB) + 1
    return gibibytes, (gpu_size_bytes or 0) // (gibibytes * _GIB)


def _share_that_suffices(largest: Resources) -> str:
    gibibytes, fit = _share_for(_peak_bytes(largest), largest.gpu_size_bytes)
    peak = f"No attempt held more than {format_size(_peak_bytes(largest))}"
    if fit < 2:
        return f"{peak}, which is too much to share one."
    return f"{peak}, so --mle-gpu-memory={gibibytes}G would have sufficed, with {fit} on a GPU."
