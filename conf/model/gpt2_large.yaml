# @package _global_
models:
  gpt2_large:
    name: openai-community/gpt2-large
    family: gpt2
