from wideattn.cli import main

main()
