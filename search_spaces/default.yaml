# Five trials: `quick`, then a wider and a narrower range of scales, finer clusters, and longer training.
# A change is only chosen if it clearly wins on validation.
extends: quick
search: nearby
outer_radius: [auto, auto*4, auto/4]
k: [auto, auto*3]
epochs: [auto, auto*2]
