"""To be removed with its last callers."""


def refuse_after_fork() -> None:
    """A fork can read and fit as its parent does."""
