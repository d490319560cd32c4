# @package _global_
models:
  gpt2:
    name: openai-community/gpt2
    family: gpt2
