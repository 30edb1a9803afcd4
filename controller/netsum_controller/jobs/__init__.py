"""The life of a job: admission, its groups and leases, and what an operator says of it."""
