# @package _global_
models:
  qwen25_3b_instruct:
    name: Qwen/Qwen2.5-3B-Instruct
    family: qwen25
    dtype: bfloat16
