from acclimate._cli import main

main()
