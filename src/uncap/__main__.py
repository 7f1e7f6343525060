from uncap.cli import main

main()
