"""A model call's price, from rates that are passed in. Pure, apart from `loading` and what only it uses."""
