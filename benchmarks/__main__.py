"""`python -m benchmarks [--write] [group ...]`. Run nothing else on the machine meanwhile."""

if __name__ == "__main__":
    # Imported here: some peers run this file again in every worker that they start.
    from benchmarks.command import main

    main()
