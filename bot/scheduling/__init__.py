"""Will it start, where, and when? Pure functions of a snapshot and a job. Start reading at `engine`."""
