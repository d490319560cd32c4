"""Concept Allocation Zones (Henry, 2026). Activations are [texts, L, d]; layers count from 1."""

from analyses.caz import directions, metrics, regions
from analyses.caz.profiles import Profile, profile
from analyses.caz.regions import Detector, Region, Zone
from analyses.caz.uncertainty import Stability, permutation_floor, stability

__all__ = [
    "Detector",
    "Profile",
    "Region",
    "Stability",
    "Zone",
    "directions",
    "metrics",
    "permutation_floor",
    "profile",
    "regions",
    "stability",
]
