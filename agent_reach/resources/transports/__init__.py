"""The kinds of provider that an entrypoint can name. Each has a twin in proto/."""
