"""Finding, decoding, labelling and augmenting images. `open_images` and `open_labelled` are the ways in."""
