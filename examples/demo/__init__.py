"""A web service on a pool, and traffic that overloads, hangs and crashes it."""
