"""Scripts that define classes, decorators and registries, compared with no pool, fork and spawn."""

from scripts.differential import cases, check


@cases("definitions")
def test_a_script_gets_the_right_answer_or_says_why_not(path, interface, form):
    check(path, interface, form)
