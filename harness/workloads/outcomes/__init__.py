"""For each workload, how its ranks' events become a Result. The supervisor runs these, without torch."""
