# @package _global_
models:
  qwen25_3b:
    name: Qwen/Qwen2.5-3B
    family: qwen25
    dtype: bfloat16
