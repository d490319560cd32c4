# @package _global_
models:
  pythia_1_4b:
    name: EleutherAI/pythia-1.4b
    family: pythia
