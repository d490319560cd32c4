# @package _global_
models:
  qwen25_7b:
    name: Qwen/Qwen2.5-7B
    family: qwen25
    dtype: bfloat16
