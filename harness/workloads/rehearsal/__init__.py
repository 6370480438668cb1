"""The ranks of a rehearsal: single ranks of a job, at full size, on the null GPU."""
