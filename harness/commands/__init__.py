"""One module a command. Each has `main(call)`, and `configure(parser)` if it takes flags."""
