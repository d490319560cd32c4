# @package _global_
models:
  llama32_1b_instruct:
    name: meta-llama/Llama-3.2-1B-Instruct
    family: llama
    dtype: bfloat16
