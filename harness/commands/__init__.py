"""One module a command. Each has `main(call)`, and `configure(parser)` if it takes flags."""

from harness.call import Call as Call
