# @package _global_
# The Gemma-4 paper's windows and gate, scaled from 42 layers to 30.
defaults:
  - /model: smollm2_135m
  - /corpus: wikitext
  - _self_

study:
  title: The onset of the workspace in SmolLM2-135M

corpus: {tokens: 64, fit: 48, eval: 16, unit: article}

analyses:
  jlens: {}
  seams: {bootstrap: 500, min_size: [3, 5, 3]}

predictions:
  P_EXTRAP:
    claim: The workspace begins at L10–12, which is 31–40% depth.
    conclusive_if:
      onset not localized: seams.smollm2_135m.onset_width <= 3
    supported_if: 10 <= seams.smollm2_135m.onset <= 12

  P_LSGOT:
    claim: The workspace begins at L14–16, which is 45–55% depth.
    conclusive_if:
      onset not localized: seams.smollm2_135m.onset_width <= 3
    supported_if: 14 <= seams.smollm2_135m.onset <= 16

  P_SHARP:
    claim: The onset is a sharp step in CKA, and not a point on a smooth drift.
    supported_if: seams.smollm2_135m.onset_sharp
