"""A block of variants as a test sees them: variants × people, less their means, and with 0 for a missing call."""

import numpy as np
import scipy.sparse

from affinfer.arrays import Indices, Matrix
from affinfer.genetics.formats.calls import Calls
from affinfer.kernels.bit_calls import centred_values, selection_bits, unpack
from affinfer.kernels.packed_products import missing_calls, packed_products

Missing = tuple[Indices, Indices]
"""Variant j lacks the calls of `people[ends[j] : ends[j + 1]]`, for (ends, people)."""


def missing_matrix(missing: Missing, n: int) -> scipy.sparse.csr_array:
    """Return variants × people, with 1 for a missing call."""
    ends, people = missing
    return scipy.sparse.csr_array((np.ones(len(people)), people, ends), (len(ends) - 1, n))


class PackedBlock:
    """Hard calls that stay at two bits each. Least squares needs only their sums, and seldom a whole row."""

    def __init__(self, calls: Calls, variants: Indices, people: Indices) -> None:
        """Both are places in the file."""
        self.people = people
        codes, tally = calls.codes(variants, slice(None)), calls.tally(variants, self.people)
        self.words = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 8))).view(np.uint64)
        self.means, self.squares = tally.mean, tally.variance * tally.called
        ends, person = np.append(0, np.cumsum(len(people) - tally.called)), np.empty(calls.packed_people, np.intp)
        person[self.people] = np.arange(len(people))
        selection = selection_bits(self.people, self.words.shape[1])
        self.missing: Missing = ends, person[missing_calls(self.words, selection, ends[-1])]

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, variants: Indices) -> Matrix:
        values, rows = centred_values(self.means[variants]), np.empty((len(variants), len(self.people)))
        unpack(self.words.view(np.uint8), variants, self.people, values, rows)
        return rows

    def __matmul__(self, columns: Matrix) -> Matrix:
        in_file = np.zeros((32 * self.words.shape[1], columns.shape[1]))
        in_file[self.people] = columns
        among_called = columns.sum(axis=0) - missing_matrix(self.missing, len(columns)) @ columns
        return np.asarray(packed_products(self.words.T.copy(), in_file) - self.means[:, None] * among_called)
