"""One file for each kind of image file: whether it is whole and single, and its pixels."""
