from evalyard.cli import main

main()
