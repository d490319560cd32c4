# @package _global_
models:
  qwen25_0_5b:
    name: Qwen/Qwen2.5-0.5B
    family: qwen25
    dtype: bfloat16
