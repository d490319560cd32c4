# @package _global_
models:
  llama32_1b:
    name: meta-llama/Llama-3.2-1B
    family: llama
    dtype: bfloat16
