# @package _global_
# The Gemma-4 paper's corpus. It splits and resamples documents, as the paper did; the interval by
# article is reported beside. For a local copy, set corpus.path=wiki.test.raw.
corpus:
  path: Salesforce/wikitext
  subset: wikitext-103-raw-v1
  split: test
  tokens: 256
  fit: 200
  eval: 100
  seed: 42
  unit: document
