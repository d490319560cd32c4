# @package _global_
models:
  gpt2_medium:
    name: openai-community/gpt2-medium
    family: gpt2
