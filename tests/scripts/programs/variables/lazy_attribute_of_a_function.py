"""State is kept on a function, in a default argument and behind NameError."""

from concurrent.futures import ProcessPoolExecutor


def on_the_function():
    if not hasattr(on_the_function, "calls"):
        on_the_function.calls = 0
    on_the_function.calls += 1
    return on_the_function.calls


def in_a_default(n, history=[]):
    history.append(n)
    return list(history)


def never_declared():
    global connection
    try:
        connection.append("reused")
    except NameError:
        connection = ["opened"]
    return list(connection)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print([executor.submit(on_the_function).result() for _ in range(3)])
        print([executor.submit(in_a_default, n).result() for n in range(3)])
        print([executor.submit(never_declared).result() for _ in range(2)])
