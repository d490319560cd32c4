# @package _global_
models:
  qwen25_1_5b_instruct:
    name: Qwen/Qwen2.5-1.5B-Instruct
    family: qwen25
    dtype: bfloat16
