# @package _global_
models:
  gemma2_9b:
    name: google/gemma-2-9b
    family: gemma2
    dtype: bfloat16
