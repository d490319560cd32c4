# @package _global_
models:
  gemma2_2b:
    name: google/gemma-2-2b
    family: gemma2
    dtype: bfloat16
