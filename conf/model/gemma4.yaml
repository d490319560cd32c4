# @package _global_
models:
  gemma4:
    name: google/gemma-4-E4B-it
    family: gemma4
    dtype: bfloat16
