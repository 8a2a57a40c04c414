"""What differs between the classes, in measures that microscopists know. No model is involved."""
