"""A study's mirror in MLflow. The study's folder is the truth, so the mirror can always be made again."""
