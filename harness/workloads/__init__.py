"""The table of workloads and, for each, its loop (written once for every backend) and its outcome."""
