# @package _global_
models:
  smollm2_135m:
    name: HuggingFaceTB/SmolLM2-135M
    family: smollm2
