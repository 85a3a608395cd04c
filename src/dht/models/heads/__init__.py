"""What is fitted to a job, on top of a backbone."""
