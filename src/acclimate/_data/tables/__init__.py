"""Reading and writing tables. `listings.py` reads those that name images, and says how to add a format."""
