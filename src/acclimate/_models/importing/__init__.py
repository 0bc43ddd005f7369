"""Classifiers that were trained elsewhere: reading their files, and proving their preprocessing.

There is an importer for each kind of file: `networks` for checkpoints, `hub_models`, `onnx_files` and `shot`. Each
takes the user's `Hints`, gathers the files' `Statement`s about classes and preprocessing, and returns an `Imported`.
Those types are in `settings`. `formats` names the kinds of file that have no importer.

`predict` and `serve` read ONNX files too, so `onnx_files` and all that it imports must load without torch.
"""
