# @package _global_
models:
  pythia_410m:
    name: EleutherAI/pythia-410m
    family: pythia
