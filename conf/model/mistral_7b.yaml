# @package _global_
models:
  mistral_7b:
    name: mistralai/Mistral-7B-v0.3
    family: mistral
    dtype: bfloat16
