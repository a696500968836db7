"""A cohort's effects one locus at a time, sharpened by other studies' scores and forecasts."""
