# @package _global_
models:
  opt_1_3b:
    name: facebook/opt-1.3b
    family: opt
