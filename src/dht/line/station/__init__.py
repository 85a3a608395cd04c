"""A whole inspection station, as one file describes it."""
