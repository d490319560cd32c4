# @package _global_
# Short model-written pairs for the CAZ paper's seven concepts: see data/README.md.
concepts:
  causation: {path: "pkg://data/pairs"}
  certainty: {path: "pkg://data/pairs"}
  credibility: {path: "pkg://data/pairs"}
  moral_valence: {path: "pkg://data/pairs"}
  negation: {path: "pkg://data/pairs"}
  sentiment: {path: "pkg://data/pairs"}
  temporal_order: {path: "pkg://data/pairs"}
