from spanloom.cli.main import main

main()
