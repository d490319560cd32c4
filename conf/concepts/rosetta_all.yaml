# @package _global_
# All seventeen semantic concepts of Rosetta Concept Pairs. Words and ranks are model-written.
defaults: [rosetta, _self_]
concepts:
  agency:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 5
    words: [deliberately, decided, chose, intended, accidentally, happened, occurred, passive]
  authorization:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 13
    words: [authorized, permitted, approved, allowed, unauthorized, forbidden, denied, prohibited]
  deception:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 16
    words: [lie, deceive, misleading, fake, honest, truthful, sincere, transparent]
  exfiltration:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 11
    words: [leak, steal, extract, smuggle, transfer, confidential, secure, retain]
  formality:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 7
    words: [hereby, furthermore, sincerely, regarding, hey, yeah, gonna, stuff]
  plurality:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 1
    words: [many, several, they, these, one, single, it, this]
  sarcasm:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 14
    words: [sarcastic, ironic, obviously, totally, sincere, earnest, genuinely, literally]
  specificity:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 4
    words: [exactly, precisely, specifically, particular, somewhat, roughly, various, generally]
  threat_severity:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 12
    words: [critical, severe, dangerous, catastrophic, minor, harmless, negligible, benign]
  urgency:
    path: ${vars.rosetta}
    pairs: ${vars.pairs}
    abstraction: 8
    words: [urgent, immediately, now, emergency, eventually, whenever, later, routine]
