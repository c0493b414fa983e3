"""What a person should know of a card before agents use it: flags, and labels that it may need."""
