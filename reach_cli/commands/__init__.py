"""One module for each group of commands. Each has an `app`, and `reach_cli.main` lists them."""
