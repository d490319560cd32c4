# @package _global_
models:
  pythia_160m:
    name: EleutherAI/pythia-160m
    family: pythia
