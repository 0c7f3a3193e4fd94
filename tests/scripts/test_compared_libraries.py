"""Scripts that use well-known libraries, compared with no pool, fork and spawn."""

from scripts.differential import cases, check


@cases("libraries")
def test_a_script_gets_the_right_answer_or_says_why_not(path, interface, form):
    check(path, interface, form)
