# @package _global_
models:
  opt_125m:
    name: facebook/opt-125m
    family: opt
