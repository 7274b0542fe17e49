from edgebean.cli import main

main()
