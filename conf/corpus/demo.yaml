# @package _global_
# Sixteen short model-written articles: see data/README.md.
corpus:
  path: pkg://data/articles.txt
  tokens: 48
  fit: 12
  eval: 4
