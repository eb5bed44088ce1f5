from griffin_serve.cli import main

main()
