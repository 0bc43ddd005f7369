"""The jobs behind the commands. `acclimate` exports them."""
