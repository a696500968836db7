"""Refuse at once a job that cannot fit in memory."""

from affinfer.errors import InputError

_ALWAYS_FITS = 2**28


def require_memory(n_bytes: float, job: str, way_out: str) -> None:
    """Refuse `job` (a noun phrase) if it needs more than the free memory; `way_out` is a sentence."""
    if n_bytes < _ALWAYS_FITS:
        return
    import psutil

    free = psutil.virtual_memory().available
    if n_bytes > free:
        raise InputError(
            f"{job} needs about {n_bytes / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. {way_out}"
        )
