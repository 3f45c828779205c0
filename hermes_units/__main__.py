from hermes_units.cli.main import main

main()
