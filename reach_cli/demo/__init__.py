"""`reach demo`: a small shop, and the story that is told with it."""
