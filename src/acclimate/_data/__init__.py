"""Finding, decoding, labelling and augmenting images."""
