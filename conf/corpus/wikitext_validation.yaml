# @package _global_
# As wikitext, on articles that its test split does not hold.
defaults:
  - wikitext
  - _self_

corpus:
  split: validation
