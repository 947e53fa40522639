"""`python -m bregma` is the `bregma` command."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="bregma")
