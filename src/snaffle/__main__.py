from snaffle.apps.cli import main

main()
