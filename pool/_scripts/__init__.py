"""Gives workers the functions, classes and globals of a script or notebook.

The pool keeps an `Entry` for each such object, and names it by a number, its token. Before a call,
a `Check` brings each entry's `Record` up to date. `Copies` picks the records that one worker lacks,
and that worker's `Store` builds the objects from them.
"""
