"""What the four services share: the catalogue and its mirror, access, and serving."""
