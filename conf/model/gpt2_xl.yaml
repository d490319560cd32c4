# @package _global_
models:
  gpt2_xl:
    name: openai-community/gpt2-xl
    family: gpt2
