"""Running the work on Ray: graphs with Ray Data, folds with Ray Tune."""
