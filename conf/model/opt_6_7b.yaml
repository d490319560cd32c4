# @package _global_
models:
  opt_6_7b:
    name: facebook/opt-6.7b
    family: opt
    dtype: bfloat16
