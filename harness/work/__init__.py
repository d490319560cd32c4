"""Work units, the cache that keeps their results, and the executors that run them."""
