"""From a study's sources to the pairs and documents that it measures."""
