"""Other studies, turned into what a cohort can use: a weight for each of its variants, and the signals to report."""
