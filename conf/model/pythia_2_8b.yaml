# @package _global_
models:
  pythia_2_8b:
    name: EleutherAI/pythia-2.8b
    family: pythia
