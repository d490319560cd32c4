# @package _global_
models:
  pythia_1b:
    name: EleutherAI/pythia-1b
    family: pythia
