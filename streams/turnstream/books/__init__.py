"""Monthly statements, made from the archive and frozen in it."""
