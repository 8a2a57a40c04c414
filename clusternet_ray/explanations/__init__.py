"""Which clusters a prediction rests on. See docs/explanations.md."""
