# @package _global_
models:
  llama31_8b:
    name: meta-llama/Llama-3.1-8B
    family: llama
    dtype: bfloat16
