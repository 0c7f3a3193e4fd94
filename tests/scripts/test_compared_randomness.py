"""Scripts that draw random numbers, compared with no pool, fork and spawn."""

from scripts.differential import cases, check


@cases("randomness")
def test_a_script_gets_the_right_answer_or_says_why_not(path, interface, form):
    check(path, interface, form)
