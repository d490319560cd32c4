"""What a model loses when a direction is removed from its residual stream."""

from analyses.ablation.effects import Suppression, damage, suppression
from analyses.ablation.passes import Intervention, each_layer

__all__ = ["Intervention", "Suppression", "damage", "each_layer", "suppression"]
