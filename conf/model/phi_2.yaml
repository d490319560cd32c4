# @package _global_
models:
  phi_2:
    name: microsoft/phi-2
    family: phi
