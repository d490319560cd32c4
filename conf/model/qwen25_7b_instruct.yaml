# @package _global_
models:
  qwen25_7b_instruct:
    name: Qwen/Qwen2.5-7B-Instruct
    family: qwen25
    dtype: bfloat16
