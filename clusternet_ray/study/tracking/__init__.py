"""A study's mirror in MLflow. The study's folder is the truth, so the mirror can always be made again.

MLflow takes seconds to import, so it is imported where it is used: a sweep loads it while its first trials train.
"""
