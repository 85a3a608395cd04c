"""Random images and the masks of their flaws, drawn in batches on torch's default device."""
