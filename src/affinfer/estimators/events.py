"""Whether a likelihood has enough events for its terms, or must assume that few of them matter."""

_EVENTS_FOR_EACH_TERM = 2
"""With fewer, the sparse method is far more precise where it applies. In a logistic fit of 200 rows and 70 terms, four
of which matter, Firth's has 2.5 times the squared error and intervals 37% longer."""
_FEW_TERMS = 30
"""No more terms than this are fitted in full, whatever the events. With 25 terms that all matter in 150 rows, Firth's
95% intervals cover 0.97, and the sparse method's would cover 0.86."""


def too_few_events(n_terms: int, events: float, most_terms: float = float("inf")) -> bool:
    """`most_terms` lowers the number of terms that are always fitted in full, for a sample too small for them."""
    return events < _EVENTS_FOR_EACH_TERM * n_terms and n_terms > min(_FEW_TERMS, most_terms)
