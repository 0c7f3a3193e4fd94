"""A program whose tasks are in a module that workers import."""

if __name__ == "__main__":
    from benchmarks import work
    from benchmarks.turns import answer_turns, quickest_failure, quickest_round_trip

    answer_turns(
        bare=lambda pool: quickest_round_trip(pool, work.echo, 7, 7),
        raises=lambda pool: quickest_failure(pool, work.reject, 7),
    )
