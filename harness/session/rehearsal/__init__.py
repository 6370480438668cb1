"""The supervisor of a rehearsal on the null GPU, and the Result that it stores."""
