"""From finished trials to the chosen one, the headline and the verdict."""
