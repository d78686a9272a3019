"""One module for each page: `show` gathers what its template needs, and `act` does what a form asks."""
