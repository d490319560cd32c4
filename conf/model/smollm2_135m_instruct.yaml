# @package _global_
models:
  smollm2_135m_instruct:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    family: smollm2
