"""A long, seeded run of mixed work and faults that checks the pool's books as it goes.

    PYTHONPATH=tests python -m soak --seed 1 --tasks 2000000 --kills 5000

The seed fixes the choices that are made, though not the timing that they meet.
"""
