"""Arrays, or a frame with or without a formula, become a `Design`."""

from dataclasses import replace
from typing import Any

import numpy as np

from affinfer.errors import InputError
from affinfer.inputs.checks import (
    checked_block,
    checked_design,
    cluster_codes,
    default_names,
    joint_labels,
    with_weight,
)
from affinfer.inputs.design import Design
from affinfer.inputs.names import require_all_aligned
from affinfer.inputs.numbers import as_vector, is_frame
from affinfer.inputs.request import Request


def build_design(first: Any, second: Any, request: Request) -> Design:
    """`first, second` are X and y, or a formula and its data."""
    if any(type(value).__module__.startswith("dask") for value in (first, second)):
        from affinfer.inputs.distributed import design_from_dask

        return design_from_dask(first, second, request)
    if hasattr(first, "to_frame") and isinstance(first.name, str) and first.name:
        first = first.to_frame()
    if isinstance(first, str) or is_frame(first):
        from affinfer.inputs.tabular import design_from_frame

        return design_from_frame(first, second, request)
    if request.named or isinstance(second, str) or isinstance(request.time, str):
        raise InputError("A column can be named only where X is a data frame. Give the values themselves.")
    given = {"X": first, "y": second, "weights": request.weights, "offset": request.offset, "trials": request.trials}
    ways = dict(zip(("clusters", "clusters[1]"), request.ways, strict=False))
    require_all_aligned(given | ways | {"time": request.time})
    block = checked_block(first, second, request.weights, None, request.offset, request.trials)
    n = len(block.y)
    codes = [cluster_codes(way, n) for way in request.ways]
    if request.time is not None:
        from affinfer.inputs.times import time_ranks

        codes = [as_vector(time_ranks(request.time), "time", n).astype(np.intp)]
    used = with_weight(replace(block, clusters=joint_labels(codes, n, request)))
    return checked_design(
        used, n - len(used.y), request, columns=default_names(block.X.shape[1]), intercept=request.intercept
    )
