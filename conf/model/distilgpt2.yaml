# @package _global_
models:
  distilgpt2:
    name: distilbert/distilgpt2
    family: gpt2
