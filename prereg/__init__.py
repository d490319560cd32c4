"""Plans, seals, rules, verdicts and the record that holds them."""
