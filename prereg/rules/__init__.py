"""The rule language. Python's parser reads a rule; nothing ever compiles or runs it.

`syntax` reads and spells rules, and `expansion` writes their loops out into the `terms` that
`evaluation`, `kinds`, `spans` and `search` work on.
"""
