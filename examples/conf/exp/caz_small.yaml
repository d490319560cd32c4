# @package _global_
# The shipped `caz` study, sized for two cores. Its rules are those of conf/predictions.
defaults:
  - caz
  - _self_

vars:
  pairs: 40

analyses:
  ablation:
    models: [distilgpt2, gpt2, pythia_70m]
