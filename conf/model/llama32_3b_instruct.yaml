# @package _global_
models:
  llama32_3b_instruct:
    name: meta-llama/Llama-3.2-3B-Instruct
    family: llama
    dtype: bfloat16
