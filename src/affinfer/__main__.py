"""`python -m affinfer` is the `affinfer` command."""

from affinfer.cli import main

if __name__ == "__main__":
    main()
