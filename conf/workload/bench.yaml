name: bench
