from vfl.cli import main

main()
