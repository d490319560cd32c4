# @package _global_
models:
  mistral_7b_instruct:
    name: mistralai/Mistral-7B-Instruct-v0.3
    family: mistral
    dtype: bfloat16
