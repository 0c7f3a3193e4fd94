"""Pickles what plain pickle would get wrong: code, random generators and exceptions."""
