"""MLflow, as a mirror of the registry. Only `connection` and `upload` import it at the top."""
