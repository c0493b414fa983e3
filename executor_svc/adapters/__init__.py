"""One adapter for each kind of provider. An adapter only sends, and says whether it sent."""
