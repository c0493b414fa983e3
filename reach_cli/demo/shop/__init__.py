"""A small shop: real HTTP servers on loopback, and their cards in `cards/`.

`reach demo` runs it on a stack of its own, and `python -m reach_cli.demo.shop` on yours.
"""
