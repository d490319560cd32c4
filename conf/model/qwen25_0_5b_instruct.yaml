# @package _global_
models:
  qwen25_0_5b_instruct:
    name: Qwen/Qwen2.5-0.5B-Instruct
    family: qwen25
    dtype: bfloat16
