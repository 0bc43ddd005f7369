"""The algorithms of `auto` and `--find`, on plain arrays. No image or network is imported here.

Start at `deciding.decide`, which turns `Evidence` into a `Decision`. A step that names no source is our own
heuristic, and `config.py` says how its constants were set. Formulas are given with their default values. The words:

- A *scene* is a group of near-duplicate images, such as a camera on a timer takes. It is one row of every array.
- An *opinion* is one member of the ensemble: a classifier's logits for the rows.
- A *labelling* gives each row its class probabilities, which serve as soft pseudo-labels. *Labels* are the user's.
- The *class shares* are the class prior. A *hypothesis* assumes them, and has the labelling that follows. Messages call
  it an explanation.
"""
