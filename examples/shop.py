"""The demo's shop, on your own `reach up`. Its servers and cards are in reach_cli/demo/shop/."""

from reach_cli.demo.shop.__main__ import main

main()
