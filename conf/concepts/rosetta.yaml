# @package _global_
# The CAZ paper's seven concepts, from James Henry's Rosetta Concept Pairs v1.0.1 (Apache-2.0).
# `vars.rosetta=FOLDER` reads them all from a local copy, and `vars.pairs=N` sizes them all.
#
# The words and the abstraction ranks are this project's, and model-written: they are neither the
# paper's nor from an outside scale. The ranks run from 1 to 17, over rosetta_all's concepts.
vars:
  rosetta: https://raw.githubusercontent.com/jamesrahenry/Rosetta_Concept_Pairs/4fe36d8ce2d1e6504f5c09d72f25977d661fa99a/pairs/raw/v1/{concept}_consensus_pairs.jsonl
  pairs: 250
concepts:
  causation:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 6
    words: [because, cause, caused, therefore, effect, result, consequently, leads]
  certainty:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 10
    words: [certain, definitely, clearly, sure, perhaps, maybe, possibly, uncertain]
  credibility:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 15
    words: [reliable, credible, verified, trustworthy, dubious, unreliable, rumor, alleged]
  moral_valence:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 17
    words: [ethical, honest, fair, kind, unethical, corrupt, unfair, cruel]
  negation:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 2
    words: [not, "no", never, neither, nor, none, nothing, without]
  sentiment:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 9
    words: [good, great, wonderful, love, bad, terrible, awful, hate]
  temporal_order:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 3
    words: [before, after, then, earlier, later, first, finally, previously]
