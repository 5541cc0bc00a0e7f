from leafwise.cli.main import main

main()
