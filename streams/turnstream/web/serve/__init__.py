"""`turnstream serve`: the page and the JSON API, over the store."""
