# @package _global_
models:
  deepseek_r1_qwen_7b:
    name: deepseek-ai/DeepSeek-R1-Distill-Qwen-7B
    family: qwen25
    dtype: bfloat16
