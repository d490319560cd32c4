"""From a typed study to a plan: its analyses, models and data, resolved."""
