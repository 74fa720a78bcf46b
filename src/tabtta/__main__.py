"""`python -m tabtta` is the tabtta command."""

from tabtta.cli import start

if __name__ == "__main__":
    start()
