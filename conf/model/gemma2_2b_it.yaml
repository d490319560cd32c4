# @package _global_
models:
  gemma2_2b_it:
    name: google/gemma-2-2b-it
    family: gemma2
    dtype: bfloat16
