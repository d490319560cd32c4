# @package _global_
models:
  opt_2_7b:
    name: facebook/opt-2.7b
    family: opt
