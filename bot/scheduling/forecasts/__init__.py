"""When will it start? Play the queue forward (`play`), then correct that by the waits that really were (`correction`).

`outlook` does so for a cluster, and `replay` for a log of jobs, which is also how the correction is learned.
"""
