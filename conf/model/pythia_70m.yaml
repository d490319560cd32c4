# @package _global_
models:
  pythia_70m:
    name: EleutherAI/pythia-70m
    family: pythia
