"""The classifier, what it remembers of its sites, and the ways in and out of a model folder.

- `classifier` joins a `trunk`, which is the backbone, to a `top`, which is the neck and the head.
- `sites` has a model's `Memory`: a `sample` or a `profile` of each site, its `lineage` and its `original`.
- `storage` writes and reads a model folder, and `upgrade` reads those of earlier formats.
- `hub` fetches pretrained networks, `importing` reads other people's classifiers, and `exporting` hands ours back.
"""
