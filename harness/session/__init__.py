"""The supervisor: it starts a job's ranks, takes their events and stores the Result.

It never loads torch, so it still answers signals when a rank hangs in a collective, and outlives a rank that crashes.
"""
