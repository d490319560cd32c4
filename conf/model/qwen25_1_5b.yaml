# @package _global_
models:
  qwen25_1_5b:
    name: Qwen/Qwen2.5-1.5B
    family: qwen25
    dtype: bfloat16
