"""`python -m colsel` is the `colsel` command."""

from colsel.cli import main

if __name__ == "__main__":
    main()
