"""What to expect before there are data: exact risks and gains, and rates for sparse models."""

from affinfer.theory.rates import Rates, interval_rates
from affinfer.theory.risk import Setting, gain_distribution, gain_weights, limiting_risk

__all__ = ["Rates", "Setting", "gain_distribution", "gain_weights", "interval_rates", "limiting_risk"]
