"""Decoding one image file, in any format. `decode.py` chooses the reader, and says how to add one."""
