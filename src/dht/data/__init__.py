"""Files to labelled samples to pixels."""
