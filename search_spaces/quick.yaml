# One trial: our best recipe. `auto` follows from the number, size and spacing of the samples, and the sweep prints its choice.
model: multiscale
clustering: kmeans
k: auto
views: auto
probes: auto
inner_radius: auto
outer_radius: auto
batch_size: auto
epochs: auto
