from hermes_es.cli import main

main()
