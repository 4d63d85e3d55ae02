"""What the readers of saved programs share: tables of translations, shape arithmetic, and limits."""
