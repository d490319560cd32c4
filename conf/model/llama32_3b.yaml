# @package _global_
models:
  llama32_3b:
    name: meta-llama/Llama-3.2-3B
    family: llama
    dtype: bfloat16
